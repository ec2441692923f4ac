"""The command line, reports and plots."""
