"""Searches a whole graph for its most probable new links."""
