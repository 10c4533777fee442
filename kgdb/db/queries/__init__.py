"""Queries and reviews of a published graph."""
