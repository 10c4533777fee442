"""Check that XML is well-formed and within the limits, before a parser without limits sees it."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from xml.parsers import expat

from kgdb.errors import InputError
from kgdb.formats.nesting import MAX_DEPTH, create_depth_error

MAX_ENTITY_CHARACTERS = 1_000_000
_ENCODING = re.compile(rb"<\?xml[^>]*encoding\s*=\s*[\"']([\w.-]+)")


@dataclass
class XmlSummary:
    """What validation learns about a document.

    Attributes:
        root_offset: The root element's byte offset in the document as UTF-8.
        root_line: Its line number.
        root_namespaces: The namespaces that it declares, by prefix.
        namespaces: The first declaration of each prefix in the whole document.
        entity_declarations: Those of the general entities, each on one line in double quotes.
    """

    root_offset: int = 0
    root_line: int = 0
    root_namespaces: dict[str, str] = field(default_factory=dict)
    namespaces: dict[str, str] = field(default_factory=dict)
    entity_declarations: list[str] = field(default_factory=list)


def is_utf16(header: bytes) -> bool:
    """Return whether `header` starts with a UTF-16 byte order mark."""
    return header.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def validate_xml(blocks: Iterable[bytes], location: str, hint: str = "") -> XmlSummary:
    """Read the document in `blocks` once.

    Args:
        blocks: The document's bytes.
        location: Its name in error messages.
        hint: A further sentence for the message about malformed XML.

    Raises:
        InputError: If the XML is malformed or nested too deeply, or has external or oversized
            entities.
    """
    parser = expat.ParserCreate("utf-8", " ")
    entity_sizes: dict[str, int] = {}
    summary, depth = XmlSummary(), 0

    def build_error(message: str) -> InputError:
        """Create an `InputError` with `message` at the parser's current line."""
        return InputError(f"{location}, line {parser.CurrentLineNumber}: {message}")

    def on_entity(name: str, is_parameter: bool, value: str | None, *_: object) -> None:
        """Record an entity declaration. Raise if it is external or exceeds the size limit."""
        if value is None:
            raise build_error(
                f"the entity {name!r} is in another document, and kgdb fetches nothing that a "
                "file names. Put its text in the file."
            )
        entity_sizes[name] = len(value) + sum(
            entity_sizes.get(n, 0) for n in re.findall(r"&([^;]+);", value)
        )
        if sum(entity_sizes.values()) > MAX_ENTITY_CHARACTERS:
            raise build_error(
                f"the entities expand to over {MAX_ENTITY_CHARACTERS:,} characters. Shorten them."
            )
        if not is_parameter:
            text = re.sub(r'["<>\n]', lambda match: f"&#{ord(match[0])};", value)
            summary.entity_declarations.append(f'<!ENTITY {name} "{text}">')

    def on_start(*_: object) -> None:
        """Record the root element's position, and raise if the depth exceeds `MAX_DEPTH`."""
        nonlocal depth
        if not summary.root_line:
            summary.root_offset = parser.CurrentByteIndex
            summary.root_line = parser.CurrentLineNumber
        if (depth := depth + 1) > MAX_DEPTH:
            raise create_depth_error(f"{location}, line {parser.CurrentLineNumber},")

    def on_end(_: str) -> None:
        """Decrement the element depth."""
        nonlocal depth
        depth -= 1

    def on_prefix(prefix: str | None, namespace: str) -> None:
        """Record the first declaration of `prefix`."""
        summary.namespaces.setdefault(prefix or "", namespace or "")
        if not summary.root_line:
            summary.root_namespaces[prefix or ""] = namespace or ""

    parser.EntityDeclHandler = on_entity
    parser.StartElementHandler, parser.EndElementHandler = on_start, on_end
    parser.StartNamespaceDeclHandler = on_prefix
    try:
        for block in transcode_to_utf8(blocks, location):
            parser.Parse(block, False)
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        message = f"{expat.ErrorString(error.code)}. Correct the XML. {hint}".rstrip()
        raise InputError(f"{location}, line {error.lineno}: {message}") from error
    return summary


def transcode_to_utf8(blocks: Iterable[bytes], location: str) -> Iterator[bytes]:
    """Convert to UTF-8, and normalize line endings to line feeds as XML prescribes."""
    remaining_blocks = iter(blocks)
    first_block = next(remaining_blocks, b"")
    declared = _ENCODING.match(first_block)
    encoding = "utf-16" if is_utf16(first_block) else declared[1].decode() if declared else "utf-8"
    try:
        b"a".decode(encoding, "ignore")
    except (LookupError, UnicodeError) as error:
        raise InputError(f"{location} has the unknown encoding {encoding}. Use UTF-8.") from error
    # Invalid bytes pass through, so that the validation can report their line.
    character_decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
    decoder = io.IncrementalNewlineDecoder(character_decoder, translate=True)
    try:
        for block in chain([first_block], remaining_blocks, [b""]):
            yield decoder.decode(block, final=not block).encode(errors="surrogateescape")
    except UnicodeError as error:
        raise InputError(f"{location} is not {encoding} text ({error}). Use UTF-8.") from error
