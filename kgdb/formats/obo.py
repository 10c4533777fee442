"""Read the stanzas of an ontology in the OBO flat file format, versions 1.0 to 1.4."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kgdb.errors import InputError
from kgdb.formats.decompression import open_bytes

MAX_LINE_CHARACTERS = 16 << 20

_HEADER = re.compile(r"(?:\s|![^\n]*+)*+format-version:")
_STANZA_START = re.compile(r"\[(\w+)\]\s*(!.*)?")
_TAG_AND_VALUE = re.compile(r"([^\s:]+)\s*:\s*(.*)")
# A value, then optional qualifiers in braces, then an optional comment.
_VALUE = re.compile(
    r'(?P<text>(?:\\.|[^\\])*?)(?:\s*\{(?P<qualifiers>\s*[\w:/#.-]+\s*=(?:"(?:\\.|[^"\\])*"|[^"}])*)\})?'
    r"(?:\s+!.*|(?<=\})!.*)?"
)
_QUALIFIER = re.compile(r'([\w:/#.-]+)\s*=\s*("(?:\\.|[^"\\])*"|[^,\s]*)')
_ESCAPES = {"n": "\n", "t": "\t", "W": " "}


class Clause(NamedTuple):
    """A line of a stanza: its tag, its value without escapes, its qualifiers and its number."""

    tag: str
    value: str
    qualifiers: dict[str, str]
    line_number: int


@dataclass
class Stanza:
    """A `[Term]`, `[Typedef]` or `[Instance]`, as `kind` says, that starts at `line_number`."""

    kind: str
    line_number: int
    clauses: list[Clause] = field(default_factory=list)

    def get_value(self, tag: str) -> str | None:
        """Return the value of the first clause with `tag`, if there is one."""
        return next((clause.value for clause in self.clauses if clause.tag == tag), None)


def has_obo_header(header: str) -> bool:
    """Return whether `header`, the start of a file, begins with OBO's `format-version`."""
    return bool(_HEADER.match(header))


def read_stanzas(path: Path, tags: frozenset[str]) -> Iterator[Stanza]:
    """Yield the header, as a stanza of the kind "", and then each stanza of a file.

    Args:
        path: A plain or compressed file.
        tags: The tags of the clauses to keep.

    Raises:
        InputError: If the file is unreadable or not UTF-8, or a line is malformed.
    """
    stanza = Stanza("", 1)
    for line_number, line in _read_lines(path):
        if match := _STANZA_START.fullmatch(line):
            yield stanza
            stanza = Stanza(match[1], line_number)
            continue
        match = _TAG_AND_VALUE.fullmatch(line)
        if match and match[1] not in tags:
            continue
        if not (match and (value := _VALUE.fullmatch(match[2]))):
            raise InputError(
                f"{path}, line {line_number}: {line!r:.120} is neither `tag: value` nor a stanza "
                "header such as [Term]. Correct it."
            )
        pairs = _QUALIFIER.findall(value["qualifiers"] or "")
        qualifiers = {name: text.strip('"') for name, text in pairs}
        text = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), value["text"])
        stanza.clauses.append(Clause(match[1], text.strip(), qualifiers, line_number))
    yield stanza


def _read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and the stripped text of each line that is not blank or a comment."""
    with open_bytes(path) as stream:
        text = io.TextIOWrapper(stream, "utf-8-sig")
        try:
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), 1):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{path}, line {number} has over {MAX_LINE_CHARACTERS:,} characters. Put "
                        "one tag on each line."
                    )
                if (line := line.strip()) and not line.startswith("!"):
                    yield number, line
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text ({error.reason}). Convert it.") from error
