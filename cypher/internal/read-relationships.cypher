// The outgoing relationships of a range of entities, except predictions, as lists of internal ids.
// $graph (text): the graph name
// $first (text): the inclusive lower bound of the head ids
// $limit (integer): the maximum number of heads
// $with_marks (boolean): whether to report which relationships kgdb wrote, which is slower
MATCH (h:KgdbEntity {graph: $graph}) WHERE h.id >= $first
WITH h ORDER BY h.graph, h.id LIMIT $limit
MATCH (h)-[r:!PREDICTED]->(t)
RETURN type(r) AS type, r.split AS split, CASE WHEN $with_marks THEN r.kgdb END AS mark,
       collect(id(h)) AS heads, collect(id(t)) AS tails
