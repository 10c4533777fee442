// Drops a kgdb constraint.
DROP CONSTRAINT __name__ IF EXISTS
