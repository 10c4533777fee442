// The loaded attributes of a page of a graph's entities, in id order.
// $graph (text): the graph name
// $first (text): the inclusive lower bound of the entity ids
// $limit (integer): the maximum number of entities
MATCH (e:KgdbEntity {graph: $graph}) WHERE e.id >= $first
WITH e ORDER BY e.graph, e.id LIMIT $limit
RETURN e.id AS id, coalesce(e.kgdb_attribute_names, []) AS names,
       coalesce(e.kgdb_attribute_values, []) AS values
