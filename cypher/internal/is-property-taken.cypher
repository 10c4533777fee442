// Whether any entity of a graph has the given property without kgdb having written it.
// $graph (text): the graph name
// $property (text): the property key
RETURN EXISTS {
  MATCH (e:KgdbEntity {graph: $graph})
  WHERE e.id IS NOT NULL AND NOT e:__label__ AND $property IN keys(e)
} AS taken
