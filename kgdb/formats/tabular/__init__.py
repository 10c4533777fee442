"""Readers and writers for delimited text, Parquet, workbooks and in-memory tables.

Triple readers return the string columns `head`, `relation`, `tail` and `split`, and the Boolean
column `true`. Readers of a source return `GraphTables`, which adds nodes and attributes.
File readers pass "line batches" between stages: frames with the one-based line
number `line` and the string `text`. A column's "role" is its meaning, such as `head` or `split`.
"""

from kgdb.formats.tabular.directory import read_directory
from kgdb.formats.tabular.labels import read_labels
from kgdb.formats.tabular.openke import read_openke
from kgdb.formats.tabular.triples import read_triples

__all__ = ["read_directory", "read_labels", "read_openke", "read_triples"]
