"""The engine that runs numba kernels."""
