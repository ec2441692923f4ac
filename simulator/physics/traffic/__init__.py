"""Bytes, operations and hand-overs of one step. Nothing here knows a speed."""
