// Indexes relation nodes for lookup by relationship type.
CREATE INDEX __name__ IF NOT EXISTS FOR (r:KgdbRelation) ON (r.graph, r.type)
