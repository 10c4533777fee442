"""Numba kernels for scores, losses, ranks and optimizer updates."""
