"""The six RDF syntaxes, and their detection from a file's extension or first bytes."""

import re
from dataclasses import dataclass
from pathlib import Path

from kgdb.errors import InputError, format_suggestions
from kgdb.formats.rdf.compression import strip_compression_suffix
from kgdb.formats.rdf.namespaces import RDF


@dataclass(frozen=True)
class RdfSyntax:
    """An RDF serialization format. `has_graphs` tells whether it supports named graphs."""

    title: str
    # Its `--format` name, then the file extension that pyoxigraph uses, then aliases.
    names: tuple[str, ...]
    has_graphs: bool = False

    @property
    def extension(self) -> str:
        """The file extension, without the dot."""
        return self.names[1]


TURTLE = RdfSyntax("Turtle", ("turtle", "ttl", "n3", "ttls"))
N_TRIPLES = RdfSyntax("N-Triples", ("ntriples", "nt"))
N_QUADS = RdfSyntax("N-Quads", ("nquads", "nq"), has_graphs=True)
TRIG = RdfSyntax("TriG", ("trig", "trig", "trigs"), has_graphs=True)
RDF_XML = RdfSyntax("RDF/XML", ("rdfxml", "rdf", "owl", "rdfs", "xml"))
JSON_LD = RdfSyntax("JSON-LD", ("jsonld", "jsonld", "json"), has_graphs=True)
SYNTAXES = (TURTLE, N_TRIPLES, N_QUADS, TRIG, RDF_XML, JSON_LD)
FORMAT_NAMES = ", ".join(syntax.names[0] for syntax in SYNTAXES)
OWL_REMEDY = "Save it as RDF/XML or Turtle, in Protégé or with `robot convert --format ttl`"

_BY_NAME = {name: syntax for syntax in SYNTAXES for name in syntax.names}
_AMBIGUOUS_EXTENSIONS = ("xml", "json")
_DIRECTIVE = re.compile(r"\s*(@prefix\s|@base\s|(?i:prefix\s+\S*:|base)\s*<)")
_STATEMENT = re.compile(r"\s*(<[^\s<>]*:[^\s<>]*>|_:\S+)\s*<[^\s<>]+>\s*[<_\"].*\.\s*$")
_STATEMENT_START = re.compile(r"\s*(<[^\s<>]*:[^\s<>]*>|_:\S+)\s+(a|<[^\s<>]+>)\s.*[.,;]\s*$")
_XML = re.compile(r"<\?xml|<!|<[\w:.-]+\s+[\w:.-]+\s*=")
_OWL_SYNTAX = re.compile(
    r"(?:\s|#.*+|<\?.*?\?>|<!--(?s:.*?)-->|<!DOCTYPE[^[>]*(?s:\[.*?\])?\s*>)*+"
    r"(?:<Ontology\s[^>]*\bontologyIRI|(?:Prefix|Ontology)(?:\(|: +\S*: +<))"
)
_JSON = re.compile(r'[\[\s]*\{\s*"')


def get_syntax(format: str) -> RdfSyntax:
    """Return the syntax that a `--format` value names, ignoring case and punctuation.

    Raises:
        InputError: If `format` is unknown.
    """
    name = re.sub(r"[\W_]", "", str(format)).lower()
    if name not in _BY_NAME:
        raise InputError(
            f"There is no RDF format {format!r}.{format_suggestions(name, _BY_NAME)} "
            f"Give one of: {FORMAT_NAMES}."
        )
    return _BY_NAME[name]


def detect_from_extension(path: Path) -> RdfSyntax | None:
    """Return the syntax of a file extension, or None if it is not specific to RDF."""
    extension = strip_compression_suffix(path).suffix.lower().removeprefix(".")
    return None if extension in _AMBIGUOUS_EXTENSIONS else _BY_NAME.get(extension)


def detect_from_header(header: str) -> RdfSyntax | None:
    """Detect the syntax from the start of a file, or return None if it does not look like RDF."""
    lines = [line for line in header.splitlines() if line.strip()[:1] not in ("", "#")]
    if _XML.match(header.lstrip()):
        return RDF_XML if RDF in header else None
    if _JSON.match(header):
        return JSON_LD if re.search(r'"@(context|id|graph)"', header) else None
    if any(map(_DIRECTIVE.match, lines[:1])):
        return TRIG if re.search(r"\{\s*$", header, re.MULTILINE) else TURTLE
    if any(map(_STATEMENT.match, lines[:1])):
        # The last line may be truncated, and a few may be invalid.
        other_lines = [line for line in lines[:-1] if not _STATEMENT.match(line)]
        is_line_based = len(other_lines) * 4 <= len(lines) and not any(
            map(_DIRECTIVE.match, other_lines)
        )
        return N_QUADS if is_line_based else TRIG
    return TRIG if any(map(_STATEMENT_START.match, lines[:1])) else None


def detect_syntax(path: Path, header: str) -> RdfSyntax:
    """Return the syntax of a file that is known to be RDF, given the start of its text.

    Raises:
        InputError: If the file has one of OWL's syntaxes that are not RDF.
    """
    if _OWL_SYNTAX.match(header):
        raise InputError(
            f"{path} is OWL/XML, or OWL's functional or Manchester syntax, which are not RDF. "
            f"{OWL_REMEDY}."
        )
    declared = detect_from_extension(path)
    # Ontologies end in .owl or .rdf whatever their syntax.
    if declared is None or declared is RDF_XML:
        detected = detect_from_header(header)
        # TriG's parser accepts Turtle too, which need not begin with a directive.
        return TRIG if detected is TURTLE and "{" in header else detected or declared or TRIG
    return declared
