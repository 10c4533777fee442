"""Graphs in memory: names, integer triples, splits and statistics."""

from kgdb.graph.core import SPLITS, Graph, Triples
from kgdb.graph.statistics import Statistics

__all__ = ["SPLITS", "Graph", "Statistics", "Triples"]
