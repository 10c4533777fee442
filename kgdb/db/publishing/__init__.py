"""Writes a model's vectors and links to a database atomically, and removes them again."""
