"""Per-request limits, which keep one request from blocking the others."""

BODY_BYTES = 1_000_000
# Queries, triples or edges in one body.
BATCH = 100
K = 100
# Rows of one database result, such as a node's triples.
ROWS = 1000
NAME_CHARACTERS = 8000
