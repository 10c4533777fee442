// The fewest subClassOf steps from each concept up to a root, as concept-roots finds them.
// $graph (text): the graph's name
// $instance_of (relations): relationship types, such as those from hierarchy-relations
// $subclass_of (relations): likewise
CALL () {
  MATCH (h:KgdbEntity {graph: $graph})-[r]->(t:KgdbEntity)
  WHERE h.id IS NOT NULL AND (type(r) IN $instance_of OR type(r) IN $subclass_of)
    AND t.graph = $graph
  UNWIND CASE WHEN type(r) IN $subclass_of THEN [h.id, t.id] ELSE [t.id] END AS id
  RETURN id
  UNION
  MATCH (h:KgdbEntity {graph: $graph}) WHERE h.id IS NOT NULL
  UNWIND labels(h) AS label
  WITH label WHERE 'neo4j:label' IN $instance_of AND NOT label =~ 'Entity|KgdbEntity|Kgdb_.*'
  RETURN ':' + label AS id
}
OPTIONAL MATCH (c:KgdbEntity {graph: $graph, id: id})
WITH id, c, COLLECT {
  MATCH path = (c)-[*1..]->(a)
  WHERE all(r IN relationships(path) WHERE type(r) IN $subclass_of)
    AND all(n IN nodes(path) WHERE n:KgdbEntity AND n.graph = $graph)
  WITH DISTINCT a RETURN a
} AS above
WHERE above = [] OR c IN above
// Concepts on one cycle have the same above them. It is a top cycle if that is nothing else.
WITH COLLECT { UNWIND above AS a RETURN a ORDER BY a } AS above, collect([id, c]) AS members
WHERE size(above) <= size(members)
UNWIND members AS member
WITH member[0] AS root_id, member[1] AS root
CALL (root_id, root) {
  RETURN root_id AS id, root.name AS name, 0 AS depth
  UNION ALL
  // Asking only for the least length makes Neo4j search breadth first.
  MATCH path = (root)<-[*1..]-(c)
  WHERE all(r IN relationships(path) WHERE type(r) IN $subclass_of)
    AND all(n IN nodes(path) WHERE n:KgdbEntity AND n.graph = $graph)
  WITH c, min(length(path)) AS depth
  RETURN c.id AS id, c.name AS name, depth
}
RETURN id, name, min(depth) AS depth
ORDER BY depth, id
