// A graph's relations, with their relationship types, names and false triples.
// $graph (text): the graph name
MATCH (r:KgdbRelation {graph: $graph}) WHERE r.id IS NOT NULL
RETURN r {.id, .type, .name, .false_heads, .false_tails, .false_splits} AS relation
