"""Read RDF documents as batches of quads, in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import polars as pl
from pyoxigraph import NamedNode

from kgdb.errors import InputError
from kgdb.formats import nesting
from kgdb.formats.rdf import compression, json_ld, line_parser, rdf_xml, stream_parser, syntaxes
from kgdb.formats.rdf.blank_nodes import BlankNodeIdMapper
from kgdb.formats.rdf.contexts import LocalContexts
from kgdb.formats.rdf.namespaces import PREDICTIONS_PREFIX, RDF_REIFIES
from kgdb.formats.rdf.rejections import RejectionLog
from kgdb.formats.rdf.syntaxes import JSON_LD, N_QUADS, N_TRIPLES, RDF_XML, RdfSyntax
from kgdb.utils import progress


@dataclass(frozen=True)
class RdfDocument:
    """One RDF file and its metadata. A `syntax` of None is detected."""

    path: Path
    # Its name in messages.
    location: str
    # The default base for relative IRIs. A copy of a stream has none.
    iri: str | None = None
    syntax: RdfSyntax | None = None
    # The split that its file name assigns it to.
    split: str | None = None
    # Its triples are declared false.
    is_negative: bool = False


@dataclass
class QuadReader:
    """An iterable over the quad frames of some documents.

    Attributes:
        documents: The files, in reading order.
        base: The base IRI, or None for each document's IRI.
        rejections: The skipped input. Complete once the iteration ends.
        prefixes: The declared namespaces, by prefix. Complete once the iteration ends.
        contexts: The local copies of JSON-LD's remote contexts.
    """

    documents: Sequence[RdfDocument]
    base: str | None
    rejections: RejectionLog
    prefixes: dict[str, str] = field(default_factory=dict)
    contexts: LocalContexts = field(default_factory=LocalContexts)
    # By id prefix, the documents that have blank nodes.
    blank_scopes: dict[str, RdfDocument] = field(init=False, default_factory=dict)
    # The name of the document that is being read.
    location: str = field(init=False, default="")

    def __post_init__(self) -> None:
        try:
            NamedNode("urn:" if self.base is None else self.base)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"The base {self.base!r} is no absolute IRI. Give one such as http://example.org/."
            ) from error

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """Yield the true quads. Those of negative documents are counted in `rejections`."""
        reifier_count = 0
        for document in self.documents:
            batches = self.read_document(document)
            if not document.is_negative:
                for quads in batches:
                    reifier_count += int((quads["predicate"] == RDF_REIFIES).sum())
                    yield quads
            elif count := sum(map(len, batches)):
                message = f"{count:,} triples are negatives, which only evaluation uses."
                self.rejections.record_skipped("negatives", document.location, message, count)
        if reifier_count:
            progress.note(
                f"The source quotes or annotates triples {reifier_count:,} times. Each is stored "
                "as rdf:reifies and an rdf:Statement, whose triples the counts include."
            )

    def read_document(self, document: RdfDocument) -> Iterator[pl.DataFrame]:
        """Yield the quad frames of one document, positive or negative, with scoped blank node ids.

        Raises:
            InputError: If the document is unreadable, or invalid and the error cannot be skipped.
        """
        path, location = document.path, document.location
        self.location = location
        syntax = document.syntax or syntaxes.detect_syntax(
            path, compression.read_header(path, location)
        )
        is_line_based = syntax in (N_TRIPLES, N_QUADS)
        blank_nodes = BlankNodeIdMapper(path, document.iri or location, has_labels=is_line_based)
        with progress.task(f"Reading {location}", path.stat().st_size) as task:
            for quads in self._parse_document(document, syntax, task):
                yield blank_nodes.assign_ids(self._remove_predictions(quads, location))
        if blank_nodes.is_used:
            self.blank_scopes[blank_nodes.scope] = document

    def _parse_document(
        self, document: RdfDocument, syntax: RdfSyntax, task: progress.Task
    ) -> Iterator[pl.DataFrame]:
        """Return the quad frames of `document`, from the parser for `syntax`."""
        location = document.location

        def read_blocks() -> Iterator[bytes]:
            """Return the document's decompressed blocks, checked for nesting depth."""
            limit_depth = (
                nesting.limit_json_depth if syntax is JSON_LD else nesting.limit_triple_term_depth
            )
            return limit_depth(
                compression.read_blocks(document.path, location, on_progress=task.update), location
            )

        if syntax in (N_TRIPLES, N_QUADS):
            return line_parser.parse_lines(read_blocks(), syntax, location, self.rejections)
        block_source: compression.BlockSource = read_blocks
        if syntax is RDF_XML:
            block_source = rdf_xml.validate_and_normalize(read_blocks, location, self.prefixes)
        elif syntax is JSON_LD:
            block_source = self.contexts.inline(read_blocks, location)
            json_ld.record_annotations(read_blocks(), location, self.rejections)
        parse_batches = partial(
            stream_parser.parse_batches,
            block_source,
            syntax,
            location,
            base=self.base or document.iri,
            rejections=self.rejections,
            prefixes=self.prefixes,
        )
        if syntax is JSON_LD:
            return json_ld.read_frames(parse_batches, location, self.rejections)
        parsed = map(stream_parser.build_quad_frame, parse_batches())
        return map(rdf_xml.canonicalize_xml_literals, parsed) if syntax is RDF_XML else parsed

    def _remove_predictions(self, quads: pl.DataFrame, location: str) -> pl.DataFrame:
        """Skip the predictions that kgdb exported."""
        is_predicted = pl.any_horizontal(
            pl.col("subject", "context").str.starts_with(PREDICTIONS_PREFIX).fill_null(False)
        )
        if not (count := len(quads.filter(is_predicted))):
            return quads
        message = f"{count:,} triples are kgdb's predictions, not source data."
        self.rejections.record_skipped("predictions", location, message, count)
        return quads.filter(~is_predicted)
