// Creates entity nodes.
// $graph (text): the graph name
// $id (list): the entity ids
// $name (list): the display name of each node, or null
// The lock on the graph node makes the next load wait for a terminated client's pending commit.
MATCH (g:KgdbGraph {name: $graph})
SET g.revision = g.revision + 1
WITH g
UNWIND range(0, size($id) - 1) AS i
CREATE (:Entity:KgdbEntity {graph: $graph, id: $id[i], name: $name[i], kgdb_name: $name[i]})
