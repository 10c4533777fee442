"""Converts link features to probabilities. Importing this package does not import torch."""
