// The accepted and rejected links of a loaded graph, or of the live graph if the name is null.
// $graph (text): the graph name
MATCH (h:Kgdb_ReviewedHead)
WHERE CASE WHEN $graph IS NULL THEN NOT h:KgdbEntity ELSE h:KgdbEntity AND h.graph = $graph END
MATCH (h)-[r]->(t) WHERE r.kgdb_reviewed IS NOT NULL
RETURN CASE WHEN $graph IS NULL THEN id(h) ELSE h.id END AS head, r.kgdb_relation AS relation,
       CASE WHEN $graph IS NULL THEN id(t) ELSE t.id END AS tail,
       type(r) <> 'KGDB_REJECTED' AS is_accepted
