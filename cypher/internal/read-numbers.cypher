// The entity ids and internal ids of a range of a graph's entities, read from the index only.
// $graph (text): the graph name
// $first (text): the inclusive lower bound of the entity ids
// $limit (integer): the maximum number of entities
MATCH (e:KgdbEntity {graph: $graph}) WHERE e.id >= $first
WITH e ORDER BY e.graph, e.id LIMIT $limit
RETURN collect(id(e)) AS nodes, collect(e.id) AS ids
