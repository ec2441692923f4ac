"""List the possible purchases, and rank them."""
