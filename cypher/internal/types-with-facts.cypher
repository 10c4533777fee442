// The given relationship types for which a graph has facts.
// $graph (text): the graph name
// $types (list): the relationship types
MATCH (h:KgdbEntity {graph: $graph}) WHERE h.id IS NOT NULL
MATCH (h)-[r]->(t:KgdbEntity) WHERE type(r) IN $types AND t.graph = $graph
RETURN collect(DISTINCT type(r)) AS types
