// The entity with the given id, or else the entities with that name.
// $graph (text): the graph name
// $text (text): an entity id or name
OPTIONAL MATCH (exact:KgdbEntity {graph: $graph, id: $text})
RETURN CASE WHEN exact IS NOT NULL THEN [exact.id] ELSE COLLECT {
  MATCH (e:KgdbEntity {graph: $graph}) WHERE e.id IS NOT NULL AND e.name = $text
  RETURN e.id ORDER BY e.id LIMIT 10
} END AS ids
