"""The search for the best flags."""
