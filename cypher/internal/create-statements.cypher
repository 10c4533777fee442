// Creates the relationships of an RDF graph.
// $graph (text): the graph name
// $groups (list): per type and named graph, the internal ids of the heads and the tails
// The lock on the graph node makes the next load wait for a terminated client's pending commit.
MATCH (g:KgdbGraph {name: $graph})
SET g.revision = g.revision + 1
WITH g
UNWIND $groups AS group
WITH group.type AS type, group.context AS context, group.head AS heads, group.tail AS tails
UNWIND range(0, size(heads) - 1) AS i
WITH type, context, heads[i] AS head, tails[i] AS tail
// A deleted node's internal id may be reused, but not by an entity: kgdb holds the writer lock.
MATCH (h:KgdbEntity) WHERE id(h) = head
MATCH (t:KgdbEntity) WHERE id(t) = tail
CREATE (h)-[:$(type) {kgdb: true, named_graph: context}]->(t)
RETURN count(*) AS written
