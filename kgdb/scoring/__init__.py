"""Embedding tables, similarity functions, ranking and nearest-neighbor search."""
