"""Replace the remote contexts of a JSON-LD document with local ones, so that nothing is fetched."""

import codecs
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Self

from kgdb.errors import InputError, strip_credentials
from kgdb.formats.nesting import MAX_DEPTH, read_json
from kgdb.formats.rdf import schema_org
from kgdb.formats.rdf.compression import BlockSource

# A context that is still incomplete at this size is left to the parser, which reports its error.
MAX_CONTEXT_CHARACTERS = 16 << 20
# The end of a block is searched again with the next one, as it may hold the start of the key.
_OVERLAP_CHARACTERS = 256
_CONTEXT_KEY = re.compile(r'(?<!\\)"@context"\s*:\s*')
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class LocalContexts:
    """The contexts that the user supplies.

    Attributes:
        by_url: The context that stands for each URL.
        default: The one that was given without a URL, if any.
    """

    by_url: dict[str, Any] = field(default_factory=dict)
    default: Any = None

    @classmethod
    def from_option(cls, option: object) -> Self:
        """Parse the source option `context`.

        Args:
            option: None, a context document, a mapping from URLs to context documents, a string
                `URL=FILE`, or a list of those. A document is a path, or a dict with "@context".

        Raises:
            InputError: If a document is unreadable or invalid, or several have no URL.
        """
        by_url, defaults = dict[str, Any](), []
        for item in option if isinstance(option, list | tuple) else filter(None, [option]):
            if isinstance(item, Mapping) and "@context" not in item:
                by_url |= {url: _read_context(document) for url, document in item.items()}
            elif isinstance(item, str) and "=" in item and not os.path.exists(item):  # noqa: PTH110
                url, _, path = item.rpartition("=")
                by_url[url] = _read_context(path)
            else:
                defaults.append(_read_context(item))
        if len(defaults) > 1:
            raise InputError(
                f"{len(defaults)} contexts were given without a URL. Give each as --context "
                "URL=FILE."
            )
        return cls(by_url, *defaults)

    def inline(self, read_blocks: BlockSource, location: str) -> BlockSource:
        """Return a reader of the document in which every context is inline.

        `default` stands for the document's only unknown URL, or else for schema.org's context. It
        is the context of a document that has none.

        Args:
            read_blocks: Returns the document's bytes, once per pass.
            location: The document's name in error messages.

        Raises:
            InputError: While reading, if a URL has no local context.
        """
        by_url = self.by_url
        if self.default is not None:
            urls = _collect_context_urls(read_blocks())
            if urls is None:
                return lambda: _inline_contexts(
                    _add_context(read_blocks(), self.default), by_url, location
                )
            urls -= by_url.keys()
            unknown = {url for url in urls if not schema_org.CONTEXT_URL_PATTERN.fullmatch(url)}
            if len(unknown) <= 1:
                by_url = by_url | dict.fromkeys(unknown or urls, self.default)
        return lambda: _inline_contexts(read_blocks(), by_url, location)


def _read_context(document: object) -> Any:
    """Return the value of "@context" in `document`, which is a path or a parsed document."""
    name = f"{document!r:.80}"
    if isinstance(document, str | os.PathLike):
        name = strip_credentials(str(document))
        if "://" in name:
            raise InputError(f"--context takes a file, not the URL {name}. Download it first.")
        try:
            # `@version` is the number 1.1.
            document = read_json(Path(document).expanduser(), parse_float=float)
        except ValueError as error:
            raise InputError(f"The context {name} is not JSON ({error}). Correct it.") from error
    if not isinstance(document, Mapping) or document.get("@context") is None:
        raise InputError(
            f'The context {name} has no "@context". Give a document of the form '
            '{"@context": {...}}.'
        )
    return document["@context"]


def _inline_contexts(
    blocks: Iterable[bytes], by_url: Mapping[str, Any], location: str
) -> Iterator[bytes]:
    """Yield `blocks` with each context URL replaced, from `by_url` or by schema.org's context."""

    def get_context(url: str) -> Any:
        if url in by_url:
            return by_url[url]
        if schema_org.CONTEXT_URL_PATTERN.fullmatch(url):
            return schema_org.CONTEXT
        url = strip_credentials(url)[:200]
        raise InputError(
            f"{location} needs the context {url}, and kgdb fetches nothing that a file names. "
            f"Save that document as a file, and add --context '{url}=FILE'."
        )

    try:
        yield from _rewrite_contexts(blocks, lambda context: _resolve(context, get_context))
    except RecursionError:
        raise InputError(
            f"The contexts of {location} refer to each other in a cycle. Remove it from the files "
            "given with --context."
        ) from None


def _collect_context_urls(blocks: Iterable[bytes]) -> set[str] | None:
    """Return the URLs of the document's remote contexts, or None if it has no context at all."""
    urls, has_context = set[str](), False

    def record_url(url: str) -> dict[str, Any]:
        urls.add(url)
        return {}

    def record_context(context: Any) -> Any:
        nonlocal has_context
        has_context = True
        _resolve(context, record_url)
        return context

    for _ in _rewrite_contexts(blocks, record_context):
        pass
    return urls if has_context else None


def _resolve(context: Any, get_context: Callable[[str], Any], depth: int = 0) -> Any:
    """Return `context` without URLs, whether they stand alone, in `@import` or in a term.

    Raises:
        RecursionError: If `depth` exceeds `MAX_DEPTH`, as it does in a cycle.
    """
    if depth > MAX_DEPTH:
        raise RecursionError

    def resolve(value: Any) -> Any:
        return _resolve(value, get_context, depth + 1)

    if isinstance(context, str):
        remote = resolve(get_context(context))
        # JSON-LD ignores the `@base` of a remote context.
        return [
            {key: value for key, value in item.items() if key != "@base"}
            if isinstance(item, dict)
            else item
            for item in _to_list(remote)
        ]
    if isinstance(context, list):
        return [item for member in context for item in _to_list(resolve(member))]
    if not isinstance(context, dict):
        return context
    terms = {
        key: value | {"@context": resolve(value["@context"])}
        if isinstance(value, dict) and "@context" in value
        else value
        for key, value in context.items()
    }
    if isinstance(url := terms.get("@import"), str) and isinstance(
        imported := resolve(get_context(url)), dict
    ):
        del terms["@import"]
        return imported | terms
    return terms


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _rewrite_contexts(blocks: Iterable[bytes], rewrite: Callable[[Any], Any]) -> Iterator[bytes]:
    """Yield JSON `blocks` with `rewrite` applied to each "@context". Line numbers are preserved."""
    decoder, text = codecs.getincrementaldecoder("utf-8")("surrogateescape"), ""
    for block in chain(filter(None, blocks), [b""]):
        text += decoder.decode(block, final=not block)
        # `text` is yielded up to `start`, searched up to `position`, and complete up to `end`.
        start = position = 0
        end = len(text) - (_OVERLAP_CHARACTERS if block else 0)
        while match := _CONTEXT_KEY.search(text, position):
            try:
                context, position = _DECODER.raw_decode(text, match.end())
            except ValueError:
                if block and len(text) - match.end() < MAX_CONTEXT_CHARACTERS:
                    end = match.start()
                    break
                position = match.end()
                continue
            if (rewritten := rewrite(context)) != context:
                line_feeds = "\n" * text.count("\n", match.end(), position)
                yield _encode(text[start : match.end()] + json.dumps(rewritten) + line_feeds)
                start = position
        end = max(end, position)
        yield _encode(text[start:end])
        text = text[end:]


def _add_context(blocks: Iterable[bytes], context: Any) -> Iterator[bytes]:
    """Yield the `blocks` of a document that has no context, with `context` at its top level."""
    remaining_blocks = iter(blocks)
    first_block = next(remaining_blocks, b"")
    header = b'{"@context": %b, ' % json.dumps(context).encode()
    if first_block.lstrip().startswith(b"{"):
        yield from chain([first_block.replace(b"{", header, 1)], remaining_blocks)
    else:
        yield from chain([header, b'"@graph": ', first_block], remaining_blocks, [b"}"])


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
