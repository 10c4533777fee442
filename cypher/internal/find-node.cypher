// Fragment: finds the node e with the given id in model m. Named queries contain a verbatim copy.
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
