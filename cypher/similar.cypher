// An entity's nearest neighbours by vector, with a similarity from 0 to 1.
// $model (text): the published model's name
// $entity (text): the entity's id; `kgdb query` also accepts its name
// $limit (integer, default 10): the maximum number of entities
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
WITH m, e, e[m.vector_property] AS vector
// Cosine similarity is undefined for a zero vector.
WHERE m.vector_label IN labels(e) AND (m.similarity = 'euclidean' OR any(x IN vector WHERE x <> 0))
CALL (m, vector) {
  // The index is approximate, so fetch more candidates than requested and rescore them exactly.
  WITH * WHERE m.vector_index IS NOT NULL
  CALL db.index.vector.queryNodes(m.vector_index, 4 * $limit + 10, vector) YIELD node
  RETURN node
  UNION ALL
  // Vectors that exceed the index's dimension limit are scanned.
  UNWIND CASE WHEN m.vector_index IS NULL THEN [m.vector_label] END AS label
  MATCH (node:$(label))
  RETURN node
}
WITH m, e, vector, node, node[m.vector_property] AS other,
     coalesce(m.name_properties, ['name']) AS names
WHERE node <> e AND (m.similarity = 'euclidean' OR any(x IN other WHERE x <> 0))
RETURN node[coalesce(m.id_property, 'id')] AS id,
       toStringOrNull([key IN names WHERE node[key] IS NOT NULL | node[key]][0]) AS name,
       CASE m.similarity
         WHEN 'cosine' THEN vector.similarity.cosine(vector, other)
         ELSE vector.similarity.euclidean(vector, other)
       END AS similarity
ORDER BY similarity DESC, id
LIMIT $limit
