"""The completion service: a saved model and its graph in Neo4j, over HTTP and as a page."""
