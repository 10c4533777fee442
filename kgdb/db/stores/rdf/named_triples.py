"""Converts triples in the names of a `Graph` to the forms in which RDF is loaded and stored."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from kgdb.formats.rdf import syntaxes
from kgdb.formats.rdf.namespaces import PrefixMap
from kgdb.sources.rdf import SpooledSource


@contextmanager
def spool_triples(
    triples: pl.DataFrame, namespaces: Mapping[str, str], origin: str
) -> Iterator[SpooledSource]:
    """Write `triples` to a temporary N-Triples file.

    Args:
        triples: Columns head (an IRI), relation (a prefixed name) and tail (an IRI).
        namespaces: The namespace of each prefix.
        origin: The origin that the source reports.
    """
    prefixes = PrefixMap(namespaces)
    lines = (
        f"<{head}> <{prefixes.expand_name(relation, ':')}> <{tail}> .\n"
        for head, relation, tail in triples.iter_rows()
    )
    with tempfile.TemporaryDirectory(prefix="kgdb-") as directory:
        path = Path(directory, "updates.nt")
        path.write_text("".join(lines), encoding="utf-8")
        yield SpooledSource(path, "the triples of updates", origin, syntaxes.N_TRIPLES, namespaces)


def select_valid_triples(triples: pl.DataFrame) -> pl.DataFrame:
    """Keep the rows whose head and tail are absolute IRIs, not blank nodes or plain names."""
    from pyoxigraph import NamedNode

    invalid_names = []
    for name in {*triples["head"], *triples["tail"]}:
        try:
            NamedNode(name)
        except ValueError:
            invalid_names.append(name)
    return triples.remove(pl.any_horizontal(pl.col("head", "tail").is_in(invalid_names)))


def rename_relations(
    triples: pl.DataFrame,
    old_namespaces: Mapping[str, str],
    new_namespaces: Mapping[str, str],
    *,
    as_types: bool = False,
) -> pl.DataFrame:
    """Rewrite the column relation from one set of prefixes to another.

    Args:
        triples: A frame with the column relation. It is returned as it is if either set is empty.
        old_namespaces: The namespace of each prefix that `triples` uses.
        new_namespaces: The namespace of each prefix to use instead.
        as_types: Give Neo4j relationship types instead of prefixed names.
    """
    if not (old_namespaces and new_namespaces):
        return triples
    old, new = PrefixMap(old_namespaces), PrefixMap(new_namespaces)
    iris = {name: old.expand_name(name, ":") for name in triples["relation"].unique()}
    new.bind_namespaces(iris.values())
    names = {
        name: (new.get_stored_name if as_types else new.get_prefixed_name)(iri)
        for name, iri in iris.items()
    }
    return triples.with_columns(pl.col("relation").replace(names))
