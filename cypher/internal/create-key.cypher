// Creates the uniqueness constraint on (graph, id) for a kgdb label.
CREATE CONSTRAINT __name__ IF NOT EXISTS FOR (n:__label__) REQUIRE (n.graph, n.id) IS UNIQUE
