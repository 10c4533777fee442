// Indexes :Resource(graph, uri) for user queries.
CREATE INDEX __name__ IF NOT EXISTS FOR (e:Resource) ON (e.graph, e.uri)
