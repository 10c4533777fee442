"""Parse RDF files into batches of quads, and serialize batches of quads to files."""
