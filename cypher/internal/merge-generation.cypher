// Merges a staged generation into the active one. Replaced elements get the generation
// -1, which no model references.
// $model (text): the model name
// $seen (integer): the active generation, which queries read
// $staged (integer): the staged generation, with all relations and concepts but only the new links
// $stale (list): the internal ids of the links to remove
// $changed (list): the internal id and new properties of each modified link
CALL () {
  UNWIND $stale AS number
  MATCH ()-[p]->() WHERE id(p) = number AND p.model = $model AND p.generation = $seen
  SET p.generation = -1
}
CALL () {
  UNWIND $changed AS change
  MATCH ()-[p]->() WHERE id(p) = change.number AND p.model = $model AND p.generation = $seen
  SET p += change.properties
}
CALL () {
  MATCH ()-[p:PREDICTED {model: $model, generation: $staged, kgdb: true}]->()
  SET p.generation = $seen
}
MATCH (n:KgdbModelRelation|KgdbModelConcept {model: $model})
SET n.generation = CASE n.generation WHEN $staged THEN $seen ELSE -1 END
