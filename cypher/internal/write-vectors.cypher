// Stores vectors as 32-bit floats. The label marks the nodes on which kgdb owns the property.
// $graph (text): the graph name
// $property (text): the property key of the vectors
// $ids (list): the entity ids
// $vectors (list): one vector per entity
UNWIND range(0, size($ids) - 1) AS i
MATCH (e:KgdbEntity {graph: $graph, id: $ids[i]})
SET e:__label__
WITH e, i
CALL db.create.setNodeVectorProperty(e, $property, $vectors[i])
RETURN count(*) AS written
