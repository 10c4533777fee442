// A page of the resources that neosemantics or rdflib-neo4j wrote, with all their statements.
// $first (text): the inclusive lower bound of the IRIs
// $limit (integer): the maximum number of resources
MATCH (r:Resource) WHERE r.uri >= $first AND NOT r:KgdbEntity
WITH r ORDER BY r.uri LIMIT $limit
// Nodes with a model's vectors have a label derived from the vector property key.
RETURN r.uri AS uri,
       [label IN labels(r) WHERE label <> 'Resource' AND NOT label STARTS WITH 'Kgdb'] AS labels,
       [key IN keys(r) WHERE NOT (
         key = 'uri' OR key STARTS WITH 'kgdb_' OR 'Kgdb_' + key IN labels(r)
       ) | [key, r[key]]] AS properties,
       [(r)-[s:!PREDICTED]->(t:Resource&!KgdbEntity) WHERE t.uri IS :: STRING NOT NULL
        | [type(s), t.uri]] AS links
