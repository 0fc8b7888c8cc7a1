"""The numba kernels: an algorithm in each folder, beside what they share."""
