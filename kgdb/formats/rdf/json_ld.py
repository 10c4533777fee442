"""Parse JSON-LD, and report the triples that its standard tells a parser to drop silently."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import polars as pl
from pyoxigraph import BlankNode, Literal, NamedNode, Quad, RdfFormat, parse, serialize

from kgdb.formats.rdf.rejections import RejectionLog
from kgdb.formats.rdf.stream_parser import BAD_SYNTAX, build_quad_frame

MAX_QUOTED_CHARACTERS = 200
_ANNOTATION_KEY = b'"@annotation"'
_CONSTRUCTORS: dict[str, Callable[[str], object]] = {
    "IRI": NamedNode,
    "blank node identifier": BlankNode,
    "language tag": lambda language: Literal("", language=language),
}


def read_frames(
    parse_batches: Callable[..., Iterator[list[Quad]]], location: str, rejections: RejectionLog
) -> Iterator[pl.DataFrame]:
    """Validate a JSON-LD document in one pass, and yield its quad frames in a second.

    Args:
        parse_batches: Parses the document from its start. Takes the keyword `lenient`.
        location: The document's name in error messages.
        rejections: Receives invalid terms and the keys that the context does not define.
    """
    undefined_keys, has_invalid_terms = Counter[str](), False
    for batch in parse_batches(lenient=True):
        for quad in batch:
            if _has_undefined_key(quad):
                undefined_keys[quad.predicate.value] += 1
            elif message := _validate_quad(quad):
                has_invalid_terms = True
                text = str(quad)[:MAX_QUOTED_CHARACTERS]
                rejections.reject(BAD_SYNTAX, location, f"{message} The triple is {text!r}.")
    for key, count in undefined_keys.items():
        message = (
            f"@context does not define the key {key[:MAX_QUOTED_CHARACTERS]!r}, so JSON-LD "
            f"ignores its {count:,} values."
        )
        rejections.record_skipped("undefined keys", location, message, count)
    if not has_invalid_terms:
        yield from map(build_quad_frame, parse_batches())
        return
    # The strict parser stops at an invalid datatype, and drops all that an invalid key contains.
    for batch in parse_batches(lenient=True):
        valid = (quad for quad in batch if not (_has_undefined_key(quad) or _validate_quad(quad)))
        # Parsing strictly converts language tags to lower case.
        n_quads = serialize(valid, format=RdfFormat.N_QUADS)
        yield build_quad_frame(list(parse(n_quads, RdfFormat.N_QUADS)))


def record_annotations(blocks: Iterable[bytes], location: str, rejections: RejectionLog) -> None:
    """Record the annotations of JSON-LD-star in `rejections`, since the parser ignores them."""
    count, overlap = 0, b""
    for block in blocks:
        count += (overlap + block).count(_ANNOTATION_KEY)
        overlap = block[1 - len(_ANNOTATION_KEY) :]
    if count:
        message = (
            f"JSON-LD 1.1 ignores the {count:,} values of @annotation. The annotated triples are "
            "read. To keep the annotations, convert the file to Turtle."
        )
        rejections.record_skipped("annotations", location, message, count)


def _has_undefined_key(quad: Quad) -> bool:
    """Return whether the predicate is a JSON key that the context does not map to an IRI."""
    return ":" not in quad.predicate.value


def _validate_quad(quad: Quad) -> str | None:
    """Return the error message for the first invalid term, if there is one."""
    for term in quad:
        message = None
        if isinstance(term, NamedNode):
            message = _validate_value("IRI", term.value)
        elif isinstance(term, BlankNode):
            message = _validate_value("blank node identifier", term.value)
        elif isinstance(term, Literal) and term.language is not None:
            message = _validate_value("language tag", term.language)
        elif isinstance(term, Literal):
            message = _validate_value("IRI", term.datatype.value)
        if message:
            return message
    return None


@lru_cache(maxsize=4096)
def _validate_value(kind: str, value: str) -> str | None:
    """Return the error message if `value` is not a valid term of `kind`, or else None."""
    try:
        _CONSTRUCTORS[kind](value)
    except ValueError as error:
        remedy = ", and a relative IRI needs --base" if "No scheme found" in str(error) else ""
        return f"The {kind} {value[:MAX_QUOTED_CHARACTERS]!r} is invalid ({error}){remedy}."
    return None
