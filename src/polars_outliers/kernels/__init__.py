"""Numba kernels: serial loops that take arrays and fill arrays, without the GIL."""
