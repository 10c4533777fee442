// Drops a kgdb index.
DROP INDEX __name__ IF EXISTS
