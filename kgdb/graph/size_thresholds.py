"""Graph sizes at which defaults change. Each was measured for its own decision, so they differ."""

# Above this many training triples, the default hyperparameters use a stronger N3 penalty.
MEDIUM_GRAPH_TRIPLES = 100_000
# Above this many training triples, the default pipeline trains one embedding and no folds.
LARGE_GRAPH_TRIPLES = 1_500_000
# Above this many training triples, the default hyperparameters favour throughput.
HUGE_GRAPH_TRIPLES = 5_000_000
# Above this many entities, candidates come from an approximate nearest-neighbour index.
LARGE_GRAPH_ENTITIES = 200_000
