"""Stage 2: give every tensor and every block's cache a device."""
