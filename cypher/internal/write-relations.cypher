// Creates or updates the nodes that describe a graph's relations.
// $graph (text): the graph name
// $relations (list): a property map per relation
UNWIND $relations AS relation
MERGE (r:KgdbRelation {graph: $graph, id: relation.id})
SET r += relation
