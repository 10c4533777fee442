// The given entities that are the head or tail of a fact.
// $graph (text): the graph name
// $ids (list): the entity ids
UNWIND $ids AS id
MATCH (e:KgdbEntity {graph: $graph, id: id})
WHERE EXISTS {
  MATCH (e)-[r:!PREDICTED]-(other:KgdbEntity)
  WHERE other.graph = $graph AND NOT type(r) STARTS WITH 'KGDB_'
}
RETURN collect(id) AS ids
