"""Orchestration: ingestion of a source, the training run, and publishing."""
