"""Numba kernels that mine rules and apply them to queries."""
