"""Measured runs, in every form that people have them."""
