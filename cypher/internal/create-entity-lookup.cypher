// Indexes :Entity(graph, id) for user queries. A constraint would also restrict the user's nodes.
CREATE INDEX __name__ IF NOT EXISTS FOR (e:Entity) ON (e.graph, e.id)
