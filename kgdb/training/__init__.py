"""Negative sampling, losses, optimizers, the training loop, and the plan and budget of a run."""
