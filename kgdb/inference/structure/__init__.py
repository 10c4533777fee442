"""What the known triples say about queries and links, without any trained model."""
