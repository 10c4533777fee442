"""Incremental updates: adapts a trained model to a changed graph, without training it again."""
