"""Triton kernels. No two programs write one element, so results are reproducible.

Torch includes Triton only on Linux, so these modules are imported lazily.
"""
