// Whether resources exist that kgdb did not write, and the neosemantics metadata about them.
RETURN EXISTS { MATCH (r:Resource&!KgdbEntity) WHERE r.uri IS NOT NULL } AS has_resources,
       COLLECT { MATCH (c:_GraphConfig) RETURN properties(c) } AS configs,
       COLLECT { MATCH (p:_NsPrefDef) RETURN properties(p) } AS prefixes
