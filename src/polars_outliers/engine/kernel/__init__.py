"""The backend that runs numba kernels."""
