// The uniqueness and key constraints on :Resource(uri), which neosemantics and rdflib-neo4j require.
SHOW INDEXES YIELD entityType, labelsOrTypes, properties, owningConstraint
WHERE owningConstraint IS NOT NULL
  AND entityType = 'NODE' AND labelsOrTypes = ['Resource'] AND properties = ['uri']
RETURN owningConstraint AS name
