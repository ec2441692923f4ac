"""Fitting the shipped constants, and measuring how wrong they are."""
