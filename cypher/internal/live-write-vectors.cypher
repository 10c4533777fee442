// Stores vectors on the nodes of a live graph, each with the model's entity id for that node.
// $property (text): the property key of the vectors
// $rows (list): per node, its internal id, its entity id, and its vector or null
UNWIND $rows AS row
MATCH (n) WHERE id(n) = row.number
// The user may have started to use these properties since the availability check.
WITH n, row WHERE n:__label__ OR (n.__property__ IS NULL AND n.__id__ IS NULL)
SET n:__label__, n.__id__ = row.id
WITH n, row
CALL (n, row) {
  WITH * WHERE row.vector IS NOT NULL
  CALL db.create.setNodeVectorProperty(n, $property, row.vector)
}
RETURN count(*) AS written
