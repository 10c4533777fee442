"""Parse the syntaxes whose statements span lines: Turtle, TriG, RDF/XML and JSON-LD."""

import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice

import polars as pl
from pyoxigraph import Quad, QuadParser, RdfFormat, parse, serialize

from kgdb.errors import InputError
from kgdb.formats.rdf import quads
from kgdb.formats.rdf.rejections import RejectionLog
from kgdb.formats.rdf.syntaxes import JSON_LD, TURTLE, RdfSyntax
from kgdb.formats.rdf.triple_terms import TRIPLE_TERM_START, reify_triple_terms

BATCH_QUADS = 50_000
BAD_SYNTAX = "bad syntax"


def build_quad_frame(parsed: list[Quad]) -> pl.DataFrame:
    """Convert quads to a frame via N-Quads, which is several times faster than reading terms.

    Triple terms are reified.
    """
    if not parsed:
        return quads.QUAD_SCHEMA.to_frame()
    text = serialize(parsed, format=RdfFormat.N_QUADS) or b""
    if TRIPLE_TERM_START in text:
        text = serialize(reify_triple_terms(parsed), format=RdfFormat.N_QUADS) or b""
    return quads.parse_canonical_lines(quads.split_lines(text))


def format_syntax_error(error: SyntaxError) -> str:
    """Return the message of a parser error as a sentence, without its position."""
    message = re.sub(r"^Parser error (at|between) line [^:]*: ", "", error.msg)
    if "No scheme found" in message:
        return "An IRI is relative, which needs --base, and is never valid in N-Triples or N-Quads."
    return f"{message[:300].rstrip('.')}."


def parse_batches(
    blocks: Callable[[], Iterable[bytes]],
    syntax: RdfSyntax,
    location: str,
    *,
    base: str | None,
    rejections: RejectionLog,
    prefixes: dict[str, str],
    lenient: bool = False,
) -> Iterator[list[Quad]]:
    """Yield a document's quads in batches of at most `BATCH_QUADS`.

    Args:
        blocks: Returns the document's bytes. It is called again to locate an error.
        syntax: The document's syntax.
        location: The document's name in error messages.
        base: The IRI against which relative IRIs are resolved.
        rejections: Receives invalid Turtle statements.
        prefixes: Updated with the prefixes that the document declares.
        lenient: Whether to disable the validation of terms.

    Raises:
        InputError: On a syntax error that cannot be skipped, or a term of over 16 MiB.
    """

    def create_parser(stream: _BlockStream) -> QuadParser:
        format = RdfFormat.from_extension(syntax.extension)
        return parse(stream, format, base_iri=base, lenient=lenient)  # type: ignore[arg-type]

    def find_error_line() -> int:
        """Parse the document again line by line, and return the line of its first error."""
        stream = _BlockStream(line for block in blocks() for line in io.BytesIO(block))
        with suppress(SyntaxError):
            deque(create_parser(stream), 0)
        return stream.line_number

    parser, batch = create_parser(_BlockStream(blocks())), list[Quad]()
    while True:
        try:
            batch.extend(islice(parser, BATCH_QUADS - len(batch)))
        except MemoryError as error:
            raise InputError(f"{location} has a term of over 16 MiB. Shorten it.") from error
        except SyntaxError as error:
            # After an error, the parsers of the other syntaxes lose their position or graph.
            if syntax is not TURTLE:
                raise _build_fatal_error(
                    error, syntax, location, error.lineno or find_error_line()
                ) from error
            end_line = f" to {error.end_lineno}" if error.end_lineno != error.lineno else ""
            rejections.reject(
                BAD_SYNTAX, f"{location}, line {error.lineno}{end_line}", format_syntax_error(error)
            )
            continue
        for prefix, namespace in parser.prefixes.items():
            prefixes.setdefault(prefix, namespace)
        if not batch:
            return
        yield batch
        batch = []


def _build_fatal_error(
    error: SyntaxError, syntax: RdfSyntax, location: str, line_number: int
) -> InputError:
    """Create the `InputError` for a syntax `error` after which parsing cannot continue."""
    # `contexts` resolves all references but unusual ones, such as an `@import` of an array.
    if "LoadDocumentCallback" in error.msg:
        return InputError(
            f"{location} refers to a context in another document, and kgdb fetches nothing that a "
            'file names. Replace its URL with the context itself, under "@context".'
        )
    # JSON-LD's parser reads an object to its end before it validates it.
    line_prefix = "at or before line" if syntax is JSON_LD and not error.lineno else "line"
    return InputError(
        f"{location}, {line_prefix} {line_number}: {format_syntax_error(error)} Correct it: "
        f"{syntax.title} cannot be read past an error. If the file has another syntax, "
        "name that with --format."
    )


class _BlockStream:
    """A readable file over `blocks` that tracks the first line number of its current block."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks = filter(None, blocks)
        self._block = io.BytesIO()
        self.line_number = 1

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes of the current block, or of the next if it is exhausted."""
        if data := self._block.read(size):
            return data
        if block := next(self._blocks, b""):
            self.line_number += self._block.getvalue().count(b"\n")
            self._block = io.BytesIO(block)
        return self._block.read(size)
