// Updates entity names from the source, except names that the user changed.
// $graph (text): the graph name
// $id (list): the entity ids
// $name (list): the display name of each node, or null
UNWIND range(0, size($id) - 1) AS i
MATCH (e:KgdbEntity {graph: $graph, id: $id[i]})
SET e.name = CASE WHEN e.name IS NULL OR e.name = e.kgdb_name THEN $name[i] ELSE e.name END
SET e.kgdb_name = $name[i]
