"""Benchmarks on this computer: which to run, and running them."""
