// The properties of a page of a graph's entities, excluding kgdb's metadata and vectors.
// $graph (text): the graph name
// $first (text): the inclusive lower bound of the entity ids
// $limit (integer): the maximum number of entities
// $names (list): the property keys whose values to return
MATCH (e:KgdbEntity {graph: $graph}) WHERE e.id >= $first
WITH e ORDER BY e.graph, e.id LIMIT $limit
// Nodes with a model's vectors have a label derived from the vector property key.
WITH e, [key IN keys(e) WHERE NOT (
  key IN ['graph', 'id'] OR key STARTS WITH 'kgdb_' OR 'Kgdb_' + key IN labels(e)
)] AS keys
RETURN e.id AS id, keys, [key IN keys WHERE key IN $names | [key, e[key]]] AS properties
