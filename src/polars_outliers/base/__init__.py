"""Leaves that every other part may import."""
