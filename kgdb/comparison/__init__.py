"""Comparison of models on one graph and one budget, with their published results."""
