"""Drives the kernels. Importing the package itself loads no numba."""
