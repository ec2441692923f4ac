"""Engines: their flags, defaults and the rules that changed between builds."""
