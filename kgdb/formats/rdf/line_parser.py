"""Parse N-Triples and N-Quads. Canonical lines take a vectorized path that skips the parser."""

import re
from collections.abc import Iterable, Iterator

import polars as pl
from pyoxigraph import Quad, RdfFormat, parse

from kgdb.errors import InputError
from kgdb.formats.rdf import quads
from kgdb.formats.rdf.rejections import RejectionLog
from kgdb.formats.rdf.stream_parser import BAD_SYNTAX, build_quad_frame, format_syntax_error
from kgdb.formats.rdf.syntaxes import RdfSyntax
from kgdb.formats.rdf.triple_terms import parse_star_line

# Equals the parser's limit on the size of a term.
MAX_LINE_BYTES = 16 << 20

# Narrower than the grammar: a match is valid and in the serializer's canonical form.
_PATH = r"(?:[A-Za-z0-9._~!$&'()*+,;=:@/?\x{A0}-\x{D7FF}-]|%[0-9A-Fa-f]{2})*"
_IRI = rf"<(?:https?://[A-Za-z0-9.-]+(?::[0-9]+)?(?:/{_PATH})?|urn:{_PATH})(?:#{_PATH})?>"
_NODE = rf"(?:{_IRI}|_:[A-Za-z0-9_]+)"
_LITERAL_SUFFIX = r"@[a-z]{2,3}|\^\^<http://www\.w3\.org/2001/XMLSchema#[A-Za-z]+>"
_LITERAL = rf'"(?:[^"\\\r\x{{FFFD}}]|\\["\\nrt])*"(?:{_LITERAL_SUFFIX})?'
# A line whose subject or object is a quoted triple.
_QUOTED_TRIPLE = re.compile(rb"\s*(?:(?:<[^<>]*>|_:[^\s<]+)\s*<[^<>]*>\s*)?<<")


def parse_lines(
    blocks: Iterable[bytes], syntax: RdfSyntax, location: str, rejections: RejectionLog
) -> Iterator[pl.DataFrame]:
    """Yield the quad frames of a line-based document. The order of lines is not preserved.

    Args:
        blocks: The document's bytes, split anywhere.
        syntax: `N_TRIPLES` or `N_QUADS`.
        location: The document's name in error messages.
        rejections: Receives invalid lines.

    Raises:
        InputError: If a line exceeds `MAX_LINE_BYTES`, or is invalid and cannot be skipped.
    """
    context_pattern = f"(?: {_NODE})?" if syntax.has_graphs else ""
    canonical_pattern = rf"^{_NODE} {_IRI} (?:{_NODE}|{_LITERAL}){context_pattern} \.$"
    format, first_line_number = RdfFormat.from_extension(syntax.extension), 1
    for block in _align_to_lines(blocks, location):
        lines = quads.split_lines(block)
        is_canonical = (
            lines.to_frame("line").lazy().select(pl.col("line").str.contains(canonical_pattern))
        )
        mask = is_canonical.collect().to_series()
        if mask.any():
            yield quads.parse_canonical_lines(lines.filter(mask))
        if len(other_indices := (~mask & (lines != "")).arg_true()):
            raw_lines = block.split(b"\n")
            yield build_quad_frame(
                _parse_lines(
                    {first_line_number + i: raw_lines[i] for i in other_indices},
                    format,
                    location,
                    rejections,
                )
            )
        first_line_number += len(lines)


def _parse_lines(
    lines: dict[int, bytes], format: RdfFormat | None, location: str, rejections: RejectionLog
) -> list[Quad]:
    """Parse `lines`, keyed by line number, and pass each invalid one to `rejections`."""
    try:
        return list(parse(b"\n".join(lines.values()), format))
    except SyntaxError:
        # Parse each line separately, so that an invalid line does not discard adjacent ones.
        parsed: list[Quad] = []
    for line_number, line in lines.items():
        try:
            parsed += _parse_line(line, format)
        except SyntaxError as error:
            message = (
                f"{format_syntax_error(error)} It reads {line[:120].decode(errors='replace')!r}."
            )
            rejections.reject(BAD_SYNTAX, f"{location}, line {line_number}", message)
    return parsed


def _parse_line(line: bytes, format: RdfFormat | None) -> list[Quad]:
    """Parse one line, which may have the quoted triples of RDF-star. Raises `SyntaxError`."""
    try:
        return list(parse(line, format))
    except SyntaxError:
        if not _QUOTED_TRIPLE.match(line):
            raise
    return parse_star_line(line, has_graphs=format == RdfFormat.N_QUADS)


def _align_to_lines(blocks: Iterable[bytes], location: str) -> Iterator[bytes]:
    """Split `blocks` again, so that each ends at a line boundary."""
    remainder = b""
    for block in blocks:
        end = block.rfind(b"\n") + 1
        if end:
            yield remainder + block[:end]
        remainder = block[end:] if end else remainder + block
        if len(remainder) > MAX_LINE_BYTES:
            raise InputError(
                f"{location} has a line of over {MAX_LINE_BYTES >> 20} MiB. Put one triple on each "
                "line."
            )
    if remainder:
        yield remainder
