"""Feature providers: each proposes candidates and computes named features for the reranker."""
