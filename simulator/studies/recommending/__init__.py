"""Which model should I run?"""
