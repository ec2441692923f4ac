"""Whether a measured speed is normal, and why not."""
