"""Writes a stored graph, or a model's predicted links, to an RDF file."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from urllib.parse import quote

import polars as pl

from kgdb import db
from kgdb.db.catalog import MODELS, require_ready_graph
from kgdb.db.connection import Database, Row
from kgdb.db.rdf_layout import get_namespaces
from kgdb.errors import InputError
from kgdb.formats.rdf import writer
from kgdb.formats.rdf.namespaces import KGDB, PREDICTIONS_PREFIX, RDF, RDF_TYPE, XSD, PrefixMap
from kgdb.formats.rdf.quads import QUAD_SCHEMA
from kgdb.pipeline.outputs import check_output, is_recorded_output, record_output

MAX_LINK_COUNT = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class ExportReport:
    """The result of `kgdb.export`.

    Attributes:
        graph: The name of the stored graph.
        path: The file that was written.
        format: Its RDF syntax.
        triples: The number of triples in the file, including those that describe predictions.
        predictions: The number of predicted links.
    """

    graph: str
    path: str
    format: str
    triples: int
    predictions: int


def export(
    path: str | os.PathLike[str],
    *,
    graph: str | None = None,
    predictions: str | None = None,
    facts: bool = True,
    format: str | None = None,
    uri: str | None = None,
) -> ExportReport:
    """Write a stored graph, a published model's predicted links, or both to an RDF file.

    Predictions are written so that no import reads them as facts: as reifications, and in a named
    graph of their own where the syntax has named graphs.

    Args:
        path: The output file. Its suffix selects the syntax.
        graph: The stored graph. It may be omitted if there is only one, or with `predictions`.
        predictions: The name of a published model whose links to write.
        facts: Whether to write the graph's own triples.
        format: The syntax, if the suffix does not give it.
        uri: The database. None selects NEO4J_URI, or else kgdb's own server.

    Returns:
        What was written.

    Raises:
        InputError: There is nothing to write, the syntax cannot keep predictions apart from
            facts, or `path` is a source of a stored graph.
        DatabaseError: The database cannot be reached or read.
    """
    file = Path(path).expanduser()
    syntax = writer.resolve_output_syntax(file, format)
    if not facts and predictions is None:
        raise InputError("--no-facts leaves nothing to write. Add --predictions MODEL.")
    if facts and predictions is not None and not syntax.has_graphs:
        raise InputError(
            f"{syntax.title} has no named graph to keep predictions apart from facts. Write .nq, "
            ".trig or .jsonld, or give them a file of their own with --no-facts."
        )
    with db.connect(uri) as database:
        origins = [origin for info in db.list_graphs(database) for origin in info.origins]
        check_output(file, origins, is_previous_output=is_recorded_output)
        links = []
        if predictions is not None:
            graph = _get_model_graph(database, predictions, graph)
            links = db.query(
                database, "predicted-links", {"model": predictions, "limit": MAX_LINK_COUNT}
            )
        record = require_ready_graph(database, graph)
        prefixes = PrefixMap(get_namespaces(record))
        store = db.open_managed_store(database, record["name"])
        to_iri = store.create_iri_mapper()
        graph_quads = store.read_quads() if facts else []
        prediction_quads = _build_prediction_quads(
            links, predictions or "", to_iri, as_graph=syntax.has_graphs
        )
        triples = writer.write_quads(
            chain(graph_quads, [prediction_quads]), file, syntax, prefixes.namespaces
        )
    record_output(file)
    return ExportReport(
        graph=record["name"],
        path=str(file),
        format=syntax.names[0],
        triples=triples,
        predictions=len(links),
    )


def _get_model_graph(database: Database, model: str, graph: str | None) -> str:
    """Return the graph name of the published `model`. Raises if a given `graph` differs."""
    model_graph: str = MODELS.select_record(database, model)["graph"]
    if graph not in (None, model_graph):
        raise InputError(f"The model {model!r} is of the graph {model_graph!r}. Omit --graph.")
    return model_graph


def _build_prediction_quads(
    links: list[Row], model: str, to_iri: Callable[[str, str], str], *, as_graph: bool
) -> pl.DataFrame:
    """Return quads that describe each of `links` by a reification, which asserts nothing.

    With `as_graph`, the links are also asserted, in a named graph.
    """
    name = PREDICTIONS_PREFIX + quote(model, safe="")
    context = name if as_graph else None
    rows: list[tuple[str | None, ...]] = []
    for number, link in enumerate(links, 1):
        statement = f"{name}:{number}"
        triple = {
            "subject": to_iri("entity", link["head"]),
            "predicate": to_iri("relation", link["relation"]),
            "object": to_iri("entity", link["tail"]),
        }
        rows += [(*triple.values(), None, context)] if as_graph else []
        rows.append((statement, RDF_TYPE, f"{RDF}Statement", None, context))
        rows += [(statement, RDF + role, value, None, context) for role, value in triple.items()]
        rows += [
            (statement, KGDB + measure, repr(link[measure]), f"{XSD}double", context)
            for measure in ("probability", "score")
            if isinstance(link[measure], float)
        ]
    return pl.DataFrame(rows, QUAD_SCHEMA, orient="row")
