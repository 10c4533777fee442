"""Write batches of quads to an RDF file atomically."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import polars as pl
from pyoxigraph import (
    BaseDirection,
    BlankNode,
    DefaultGraph,
    Literal,
    NamedNode,
    Quad,
    RdfFormat,
    serialize,
)

from kgdb.errors import InputError
from kgdb.formats.decompression import COMPRESSIONS
from kgdb.formats.rdf import syntaxes
from kgdb.formats.rdf.namespaces import BLANK_PREFIX, RDF
from kgdb.formats.rdf.quads import IS_TYPE_ASSERTION, is_blank
from kgdb.formats.rdf.syntaxes import JSON_LD, RDF_XML, RdfSyntax
from kgdb.utils.atomic_files import write_atomically

# Characters that XML cannot represent, or normalizes to others.
_UNSUPPORTED_XML_CHARACTERS = r"[\x00-\x08\x0B-\x1F\x{FFFE}\x{FFFF}]"
_XML_NAME_AT_END = r"[A-Za-z_][\w.-]*$"
_XML_KEYWORDS = "li RDF ID about Description resource nodeID datatype parseType bagID aboutEach"


def resolve_output_syntax(path: Path, format: str | None) -> RdfSyntax:
    """Return the syntax that `format` names, or else that of the extension of `path`.

    Raises:
        InputError: If neither gives a syntax, or `path` ends in `.zst`.
    """
    syntax = syntaxes.get_syntax(format) if format else syntaxes.detect_from_extension(path)
    if syntax is None or path.suffix.lower() == ".zst":
        extensions = ", ".join(f".{known.extension}" for known in syntaxes.SYNTAXES)
        raise InputError(
            f"Cannot tell the format of {path}. End it in one of {extensions}, optionally with "
            f"{', '.join(COMPRESSIONS)}, or give --format."
        )
    return syntax


def write_quads(
    batches: Iterable[pl.DataFrame], path: Path, syntax: RdfSyntax, prefixes: Mapping[str, str]
) -> int:
    """Serialize quad frames, and replace `path` only if all were written.

    Args:
        batches: Frames with the schema `QUAD_SCHEMA`.
        path: The output file. Its suffix selects the compression.
        syntax: The output syntax.
        prefixes: The namespaces to declare, by prefix.

    Returns:
        The number of quads written.

    Raises:
        InputError: If `syntax` cannot represent a quad, or `path` cannot be written.
    """
    quad_count = 0

    def generate_quads() -> Iterator[Quad]:
        """Yield the rows of `batches` as `Quad` objects, and count them in `quad_count`."""
        nonlocal quad_count
        for batch in batches:
            _check_representable(batch, syntax, path)
            quad_count += len(batch)
            yield from (_build_quad(*row) for row in batch.iter_rows())

    compression = COMPRESSIONS.get(path.suffix.lower())
    opener = compression.open if compression else open
    # In JSON-LD a prefix would also capture the IRIs that have it as their scheme.
    declared = {} if syntax is JSON_LD else _filter_valid_prefixes(prefixes)
    try:
        with write_atomically(path) as temporary_path, opener(temporary_path, "wb") as file:
            format = RdfFormat.from_extension(syntax.extension)
            serialize(generate_quads(), file, format, prefixes=declared)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error}. Choose another path.") from error
    return quad_count


def _filter_valid_prefixes(prefixes: Mapping[str, str]) -> dict[str, str]:
    """Keep the `prefixes` whose namespace is a valid IRI."""
    valid = {}
    for prefix, namespace in prefixes.items():
        with suppress(ValueError):
            valid[prefix] = NamedNode(namespace).value
    return valid


def _check_representable(batch: pl.DataFrame, syntax: RdfSyntax, path: Path) -> None:
    """Raise `InputError` if `syntax` cannot represent a quad of `batch`."""
    if not syntax.has_graphs and len(contexts := batch["context"].drop_nulls()):
        raise InputError(
            f"{path} would lose the named graph {contexts[0]}, as {syntax.title} has none. "
            "Write .nq, .trig or .jsonld."
        )
    if syntax is RDF_XML:
        predicate = pl.col("predicate")
        unsupported = batch.filter(
            pl.col("object").str.contains(_UNSUPPORTED_XML_CHARACTERS)
            | ~predicate.str.contains(_XML_NAME_AT_END)
            | predicate.is_in([RDF + keyword for keyword in _XML_KEYWORDS.split()])
            # The serializer names elements after classes too.
            | (
                IS_TYPE_ASSERTION
                & ~is_blank("object")
                & ~pl.col("object").str.contains(_XML_NAME_AT_END)
            )
        )
        if len(unsupported):
            raise InputError(
                f"RDF/XML cannot represent the property {unsupported['predicate'][0]}, or "
                f"its value at {unsupported['subject'][0]}. Write .ttl or .nt."
            )


def _build_node(name: str) -> NamedNode | BlankNode:
    """Return a `BlankNode` if `name` starts with `BLANK_PREFIX`, or else a `NamedNode`."""
    return (
        BlankNode(name.removeprefix(BLANK_PREFIX))
        if name.startswith(BLANK_PREFIX)
        else NamedNode(name)
    )


def _build_quad(
    subject: str, predicate: str, value: str, form: str | None, context: str | None
) -> Quad:
    """Convert a quad frame row to a `Quad`, or raise `InputError` if a term is invalid.

    `form` is None if `value` is a node, "@language" for a tagged literal, and otherwise the
    datatype IRI or "".
    """
    try:
        term: NamedNode | BlankNode | Literal
        if form is None:
            term = _build_node(value)
        elif form.startswith("@"):
            term = _build_tagged_literal(value, form)
        else:
            term = Literal(value, datatype=NamedNode(form) if form else None)
        graph = DefaultGraph() if context is None else _build_node(context)
        return Quad(_build_node(subject), NamedNode(predicate), term, graph)
    except ValueError as error:
        raise InputError(
            f"Cannot write {subject!r} {predicate!r} {value!r:.200} as RDF: {error}. "
            "Correct it in the database."
        ) from error


def _build_tagged_literal(text: str, form: str) -> Literal:
    """Build a language-tagged literal from a `form` such as "@en" or "@ar--rtl"."""
    language, _, direction = form.removeprefix("@").partition("--")
    return Literal(
        text, language=language, direction=BaseDirection(direction) if direction else None
    )
