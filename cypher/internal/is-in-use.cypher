// Whether any node still requires kgdb's constraints.
RETURN EXISTS { (:KgdbGraph) } OR EXISTS { (:KgdbEntity) } AS used
