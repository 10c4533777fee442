"""Graphs that kgdb imported from a source other than RDF."""
