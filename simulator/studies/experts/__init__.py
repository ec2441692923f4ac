"""For the same VRAM, do whole blocks or hot experts win?"""
