// Removes the nodes that describe a graph's relations, except the listed ones.
// $graph (text): the graph name
// $keep (list): the ids of the relations to keep
MATCH (r:KgdbRelation {graph: $graph}) WHERE r.id IS NOT NULL AND NOT r.id IN $keep
DELETE r
