// Creates the nodes of an RDF graph, and returns their internal ids.
// $graph (text): the graph name
// $id (list): the IRI of each node, or _: followed by a blank node label
// $name (list): the display name of each node, or null
// $labels (list): per node, the labels of its classes
// $properties (list): per node, a map of its literals
// The lock on the graph node makes the next load wait for a terminated client's pending commit.
MATCH (g:KgdbGraph {name: $graph})
SET g.revision = g.revision + 1
WITH g
UNWIND range(0, size($id) - 1) AS i
WITH i, $id[i] AS id, $name[i] AS name, $labels[i] AS labels
CREATE (e:Resource:KgdbEntity:$(labels) {
  graph: $graph, id: id, name: name, kgdb_name: name,
  uri: CASE WHEN id STARTS WITH '_:' THEN 'bnode://' + substring(id, 2) ELSE id END
})
SET e += $properties[i]
RETURN collect(i) AS positions, collect(id(e)) AS nodes
