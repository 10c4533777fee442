// Stores entity attributes in two kgdb-owned list properties, so that user properties are unchanged.
// $graph (text): the graph name
// $entity (list): the entity ids
// $name (list): per entity, its attribute names, or null
// $value (list): per entity, its attribute values, or null
UNWIND range(0, size($entity) - 1) AS i
MATCH (e:KgdbEntity {graph: $graph, id: $entity[i]})
SET e.kgdb_attribute_names = $name[i], e.kgdb_attribute_values = $value[i]
