"""Trimmed and robust lines."""
