// Updates the literals and labels of nodes in an RDF graph.
// $graph (text): the graph name
// $changes (list): per node, its id, properties (null removes one), and the labels to add and remove
UNWIND $changes AS change
MATCH (e:KgdbEntity {graph: $graph, id: change.id})
SET e += change.properties, e:$(change.add)
REMOVE e:$(change.remove)
