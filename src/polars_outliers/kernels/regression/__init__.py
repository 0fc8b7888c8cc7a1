"""Trimmed and robust lines. Importing the package itself loads no numba."""
