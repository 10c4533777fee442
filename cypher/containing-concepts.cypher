// Concepts whose ball contains an entity (for a concept, its whole ball), deepest first.
// $model (text): the published model's name
// $entity (text): the entity's id; `kgdb query` also accepts its name
MATCH (m:KgdbModel {name: $model})
WITH m, $entity AS id
CALL (m, id) {
  WITH * WHERE m.is_live IS NULL
  MATCH (e:KgdbEntity {graph: m.graph, id: id})
  RETURN e
  UNION ALL
  // Live graphs store the id on the node, in a full-text index, which a query can select by name.
  WITH * WHERE m.id_index IS NOT NULL
  WITH m, '"' + replace(replace(id, '\\', '\\\\'), '"', '\\"') + '"' AS phrase
  CALL db.index.fulltext.queryNodes(m.id_index, phrase) YIELD node AS e
  RETURN e
  UNION ALL
  // Without that index, scan the nodes. Without vectors, only links and reviews store the ids.
  UNWIND CASE WHEN m.is_live AND m.id_index IS NULL THEN [coalesce(m.vector_label, [])] END AS label
  MATCH (e:$(label))
  WHERE CASE WHEN m.id_property IS NOT NULL THEN e[m.id_property] = id
        ELSE EXISTS { (e)-[{kgdb_head: id}]->() } OR EXISTS { (e)<-[{kgdb_tail: id}]-() } END
  RETURN e
}
WITH m, e WHERE m.vector_label IN labels(e)
OPTIONAL MATCH (own:KgdbModelConcept {model: $model, generation: m.generation, concept: $entity})
WITH m, e[m.vector_property] AS vector, coalesce(own.radius, 0.0) AS own_radius
MATCH (ball:KgdbModelConcept {model: $model, generation: m.generation})
WHERE ball.concept <> $entity
WITH m, vector, own_radius, ball.concept AS id, ball.centre AS centre, ball.radius AS radius
WITH m, own_radius, id, radius,
     sqrt(reduce(sum = 0.0, i IN range(0, size(vector) - 1) | sum + (vector[i] - centre[i]) ^ 2))
       AS distance
WHERE distance + own_radius <= radius
WITH id, distance, radius, coalesce(m.name_properties, ['name']) AS names, COLLECT {
  CALL (m, id) {
    WITH * WHERE m.is_live IS NULL
    MATCH (e:KgdbEntity {graph: m.graph, id: id})
    RETURN e
    UNION ALL
    // Live graphs store the id on the node, in a full-text index, which a query can select by name.
    WITH * WHERE m.id_index IS NOT NULL
    WITH m, '"' + replace(replace(id, '\\', '\\\\'), '"', '\\"') + '"' AS phrase
    CALL db.index.fulltext.queryNodes(m.id_index, phrase) YIELD node AS e
    RETURN e
    UNION ALL
    // Without that index, scan the nodes. Without vectors, only links and reviews store the ids.
    UNWIND CASE WHEN m.is_live AND m.id_index IS NULL THEN [coalesce(m.vector_label, [])] END AS label
    MATCH (e:$(label))
    WHERE CASE WHEN m.id_property IS NOT NULL THEN e[m.id_property] = id
          ELSE EXISTS { (e)-[{kgdb_head: id}]->() } OR EXISTS { (e)<-[{kgdb_tail: id}]-() } END
    RETURN e
  }
  RETURN e
}[0] AS c
// Only a concept derived from a node label may lack a node.
WHERE c IS NOT NULL OR id STARTS WITH ':'
RETURN id AS concept, toStringOrNull([key IN names WHERE c[key] IS NOT NULL | c[key]][0]) AS name,
       distance, radius
ORDER BY distance - radius, concept
