"""Exact statistics of each group's values."""
