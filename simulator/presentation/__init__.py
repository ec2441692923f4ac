"""This package holds the command line, the web page, reports and plots."""
