"""Which figure of a machine matters most, and how much of it is needed?"""
