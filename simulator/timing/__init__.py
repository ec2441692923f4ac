"""Stage 5: traffic, tier rates and constants give seconds. Everything broadcasts."""
