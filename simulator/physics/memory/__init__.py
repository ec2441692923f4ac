"""Bytes held on each device, and what overflows."""
