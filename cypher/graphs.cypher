// The graphs that kgdb has loaded, with their state and their sources.
MATCH (g:KgdbGraph)
RETURN g.name AS name, g.state AS state, g.entities AS entities, g.facts AS facts,
       g.origins AS origins
ORDER BY name
