// The given nodes of an RDF graph that exist, with their labels and literals.
// $graph (text): the graph name
// $ids (list): the entity ids
UNWIND $ids AS id
MATCH (e:KgdbEntity {graph: $graph, id: id})
RETURN collect([
  id, id(e), e.kgdb_name, labels(e), coalesce(e.kgdb_literals, []),
  [key IN keys(e) WHERE key CONTAINS '__' | [key, e[key]]]
]) AS nodes
