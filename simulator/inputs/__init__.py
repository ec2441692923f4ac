"""Stage 1: read and validate models, machines, engine settings and measured runs."""
