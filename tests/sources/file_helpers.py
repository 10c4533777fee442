"""Loading a file from its content, and comparing its triples as text."""

from kgdb import sources
from kgdb.graph.operations import get_named_triples
from tests.formats.rdf.helpers import EX


def format_triples(graph):
    return {" ".join(row).replace(EX, "") for row in get_named_triples(graph).iter_rows()}


def write_and_load(directory, name, content, **options):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return sources.load(path, **options)
