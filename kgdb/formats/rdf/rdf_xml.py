"""Validate XML, and normalize it for the RDF/XML parser.

That parser accepts truncated files, reports no line numbers, expands entities without bound, and
supports only UTF-8 and double quotes.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from xml.etree.ElementTree import ParseError, canonicalize
from xml.sax.saxutils import quoteattr

import polars as pl

from kgdb.formats.rdf.compression import BlockSource
from kgdb.formats.rdf.namespaces import RDF
from kgdb.formats.xml_validation import transcode_to_utf8, validate_xml

_START_TAG = re.compile(rb"""<(?:[^>"']|"[^"]*"|'[^']*')*+>""")
_NAMESPACE_WITH_ENTITY = re.compile(rb'(\sxmlns(?::([^\s=]+))?\s*=\s*)"[^"&]*&[^"]*"')


def validate_and_normalize(
    blocks: BlockSource, location: str, prefixes: dict[str, str]
) -> BlockSource:
    """Validate an XML document, and return it as UTF-8 with its line numbers preserved.

    Args:
        blocks: Returns the document's bytes, once per pass.
        location: The document's name in error messages.
        prefixes: Updated with the document's namespace declarations.

    Raises:
        InputError: If the XML is malformed or nested too deeply, or has external or oversized
            entities.
    """
    summary = validate_xml(
        blocks(), location, "If the file has another syntax, name that with --format."
    )
    for prefix, namespace in summary.namespaces.items():
        prefixes.setdefault(prefix, namespace)

    def normalize_document() -> Iterator[bytes]:
        """Yield a DOCTYPE with the recorded entities, then the document from its root element."""
        start, declarations = summary.root_offset, "".join(summary.entity_declarations)
        yield f"<!DOCTYPE RDF [{declarations}]>".encode() + b"\n" * (summary.root_line - 1)
        for block in transcode_to_utf8(blocks(), location):
            has_root_tag = 0 <= start < len(block)
            yield (
                _expand_namespace_entities(block[start:], summary.root_namespaces)
                if has_root_tag
                else block[max(start, 0) :]
            )
            start -= len(block)

    return normalize_document


def _expand_namespace_entities(block: bytes, namespaces: dict[str, str]) -> bytes:
    """Spell out the `namespaces` that the start tag at the beginning of `block` declares.

    pyoxigraph 0.5.14 copies the declarations into each XML literal, and fails on their entities.
    """

    def expand(match: re.Match[bytes]) -> bytes:
        namespace = namespaces.get((match[2] or b"").decode())
        if namespace is None:
            return match[0]
        return match[1] + quoteattr(namespace, {'"': "&quot;"}).encode()

    end = tag.end() if (tag := _START_TAG.match(block)) else 0
    return _NAMESPACE_WITH_ENTITY.sub(expand, block[:end]) + block[end:]


def canonicalize_xml_literals(quads: pl.DataFrame) -> pl.DataFrame:
    """Canonicalize XML literals, in which the parser declares all the document's namespaces."""
    has_extra_namespaces = (pl.col("form") == f"{RDF}XMLLiteral") & pl.col("object").str.contains(
        f'="{RDF}"', literal=True
    )
    canonical_forms = {}
    for text in quads.filter(has_extra_namespaces)["object"].unique():
        with suppress(ParseError):
            wrapped = canonicalize(f"<_>{text}</_>", with_comments=True)
            canonical_forms[text] = wrapped.removeprefix("<_>").removesuffix("</_>")
    value = pl.col("object")
    return quads.with_columns(
        pl.when(has_extra_namespaces).then(value.replace(canonical_forms)).otherwise(value)
    )
