"""A sweep is a grid of predictions, placed once and timed as arrays."""
