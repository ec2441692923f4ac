"""Stage 3: bytes held per device, and what overflows."""
