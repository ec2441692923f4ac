"""Machines: catalogue parts, users' descriptions and detection."""
