// Renames blank nodes to their ids in the edited version of their file.
// $graph (text): the graph name
// $id (list): the stored ids
// $new_id (list): the new ids
UNWIND range(0, size($id) - 1) AS i
MATCH (e:KgdbEntity {graph: $graph, id: $id[i]})
SET e.id = $new_id[i], e.uri = 'bnode://' + substring($new_id[i], 2)
