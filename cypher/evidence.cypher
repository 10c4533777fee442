// A stored link's evidence, as text and as a path of facts (null if a fact was deleted).
// $model (text): the published model's name
// $head (text): the head's id; `kgdb query` also accepts its name
// $relation (text): the relation's id; `kgdb query` also accepts its name
// $tail (text): the tail's id; `kgdb query` also accepts its name
MATCH (m:KgdbModel {name: $model})
UNWIND [$head, $tail] AS id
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
WITH m, collect(CASE id WHEN $head THEN e END)[0] AS h, collect(CASE id WHEN $tail THEN e END)[0] AS t
WHERE h IS NOT NULL AND t IS NOT NULL
// A link of a symmetric relation or an inverse pair is stored in one direction, and found in both.
OPTIONAL MATCH (own:KgdbModelRelation {model: $model, generation: m.generation, relation: $relation})
MATCH (h)-[link:PREDICTED {model: $model, generation: m.generation}]-(t)
WHERE link.relation = CASE startNode(link) WHEN h THEN $relation ELSE own.reverse END
WITH m, link ORDER BY startNode(link) = h DESC LIMIT 1
WITH m, startNode(link) AS h, endNode(link) AS t, link, coalesce(link.evidence_path, []) AS stated
WITH h, t, link, stated, COLLECT {
  UNWIND range(0, size(stated) - 3, 3) AS at
  OPTIONAL MATCH (r:KgdbRelation {graph: m.graph, id: stated[at + 1]})
  WITH coalesce(r.type, stated[at + 1]) AS type, COLLECT {
    UNWIND [stated[at], stated[at + 2]] AS id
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
  } AS ends
  WITH type, ends[0] AS a, ends[1] AS b
  WITH [(a)-[fact]->(b) WHERE type(fact) = type | fact][0] AS fact WHERE fact IS NOT NULL
  RETURN fact
} AS facts
// The single body fact of a rule with constants may be incident to the tail only.
WITH link, stated, facts,
     CASE WHEN h IN [startNode(facts[0]), endNode(facts[0])] THEN h ELSE t END AS start
RETURN link.probability AS probability, link.evidence AS evidence, link, COLLECT {
  WITH * WHERE size(facts) * 3 = size(stated)
  MATCH path = (start) (()-[step]-() WHERE step IN facts)+ ()
  WHERE relationships(path) = facts
  RETURN path
}[0] AS path
