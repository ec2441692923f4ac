"""Stage 7: command line, tables and plots."""
