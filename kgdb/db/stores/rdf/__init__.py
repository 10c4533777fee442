"""RDF graphs in Neo4j: lossless import, incremental updates and reading."""
