// The outgoing relationships of nodes in a live graph, except predictions, as lists of internal ids.
// $numbers (list): the internal ids of the heads
// $types (list): if not empty, selects only relationships of these types
// $time (text): the property key of a relationship's timestamp, or null
UNWIND $numbers AS number
MATCH (h) WHERE id(h) = number
// The subquery prevents the planner from scanning all relationships for each page.
CALL (h) {
  MATCH (h)-[r:!PREDICTED]->(t) WHERE size($types) = 0 OR type(r) IN $types
  RETURN r, t
}
// collect() skips nulls, so each timestamp is wrapped in a list.
RETURN collect(id(h)) AS head, type(r) AS relation, collect(id(t)) AS tail,
       collect(CASE WHEN $time IS NOT NULL THEN [r[$time]] END) AS times
