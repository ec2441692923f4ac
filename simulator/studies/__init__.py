"""Stage 6: the questions that people ask, all answered through stages 2 to 5."""
