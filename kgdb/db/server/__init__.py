"""The local Neo4j server: its jars, its launch and its lifecycle."""
