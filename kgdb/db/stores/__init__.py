"""The graphs of a database behind one interface, `GraphStore`: imported, live and RDF."""
