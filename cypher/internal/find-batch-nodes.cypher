// Prefix of the queries that create facts: looks up the list `nodes` of the entities in a batch.
// $graph (text): the graph name
// $ids (list): the entity ids
// The lock on the graph node makes the next load wait for a terminated client's pending commit.
MATCH (g:KgdbGraph {name: $graph})
SET g.revision = g.revision + 1
WITH g
UNWIND $ids AS id
MATCH (e:KgdbEntity {graph: $graph, id: id})
WITH collect(e) AS nodes
// If an entity was deleted concurrently, the indices would refer to the wrong nodes.
WHERE size(nodes) = size($ids)
