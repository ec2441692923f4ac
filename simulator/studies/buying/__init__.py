"""What to buy: the possible purchases, and their ranking."""
