"""Evaluation protocols, their baselines and their reports."""
