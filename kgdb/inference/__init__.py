"""From scores to links: features, reranking, calibration, discovery and explanations."""
