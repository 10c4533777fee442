// Counts the existing entities, relations and facts that kgdb wrote to a graph.
// $graph (text): the graph name
MATCH (h:KgdbEntity {graph: $graph}) WHERE h.id IS NOT NULL
WITH count(h) AS entities,
     sum(COUNT { (h)-[r]->() WHERE r.kgdb IS NOT NULL AND type(r) <> 'PREDICTED' }) AS facts
RETURN entities, facts,
       COUNT { MATCH (r:KgdbRelation {graph: $graph}) WHERE r.id IS NOT NULL } AS relations
