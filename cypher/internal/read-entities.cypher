// A page of a graph's entities in id order, as columns.
// $graph (text): the graph name
// $first (text): the inclusive lower bound of the entity ids
// $limit (integer): the maximum number of entities
MATCH (e:KgdbEntity {graph: $graph}) WHERE e.id >= $first
WITH e ORDER BY e.graph, e.id LIMIT $limit
// collect() skips nulls, so a missing name is encoded as false.
RETURN collect(id(e)) AS nodes, collect(e.id) AS ids,
       collect(coalesce(toStringOrNull(e.name), false)) AS names,
       collect(coalesce(e.kgdb_name, false)) AS loaded_names,
       collect(COUNT { (e)-->() } - COUNT { (e)-[:PREDICTED]->() }) AS degrees
