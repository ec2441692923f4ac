"""The questions that people ask, all answered through the one pipeline."""
