"""Detection of file formats that the delimited-text parser would misread."""

import re
from collections.abc import Iterable
from pathlib import Path

from kgdb.errors import InputError
from kgdb.formats.tabular.location import PARQUET_SUFFIX, WORKBOOK_SUFFIXES, is_cell_based
from kgdb.formats.tabular.text_files import strip_gz_suffix

UNSUPPORTED_SUFFIXES = {
    "RDF": (".ttl", ".nt", ".nq", ".n3", ".trig", ".rdf", ".owl", ".jsonld"),
    "Arrow": (".arrow", ".feather"),
    "a gzipped workbook or Parquet file": (*WORKBOOK_SUFFIXES, PARQUET_SUFFIX),
    "JSON": (".json", ".jsonl", ".ndjson"),
    "XML": (".xml", ".graphml", ".gexf"),
    "an archive": (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z"),
}
COMPRESSED_FORMATS = ("a gzipped workbook or Parquet file", "an archive")
FIRST_LINE_PATTERNS = {
    "RDF": re.compile(r"@(prefix|base) |(PREFIX \S*:|BASE) *<|(<\S+>|_:\S+)\s+<\S+>\s.*\s\.\s*$"),
    "JSON": re.compile(r'[\[{\s]+$|[\[\s]*\{\s*".*":|\[\s*\[\s*"'),
    "XML or HTML": re.compile(r"<\?xml|<!doctype|<html", re.IGNORECASE),
}


def detect_format_by_suffix(path: Path) -> str | None:
    """Return the key of `UNSUPPORTED_SUFFIXES` that matches `path`, or None."""
    if is_cell_based(path):
        return None
    suffix = strip_gz_suffix(path).suffix.lower()
    return next(
        (
            format_name
            for format_name, suffixes in UNSUPPORTED_SUFFIXES.items()
            if suffix in suffixes
        ),
        None,
    )


def check_file_name(path: Path, content_description: str) -> None:
    """Raise `InputError` if `path` is named like an unsupported format or an OpenKE file."""
    if format_name := detect_format_by_suffix(path):
        raise _create_format_error(path, format_name, content_description)
    if strip_gz_suffix(path).name.endswith("2id.txt"):
        raise InputError(
            f"{path} is part of OpenKE's layout, whose ids refer to names in other files. "
            "Give its directory, with entity2id.txt, relation2id.txt and train2id.txt."
        )


def check_file_content(path: Path, lines: Iterable[str], content_description: str) -> None:
    """Raise `InputError` if the first non-comment line of `lines` is RDF, JSON, XML or HTML."""
    first_line = next((line for line in lines if not line.startswith("#")), "")
    for format_name, pattern in FIRST_LINE_PATTERNS.items():
        if pattern.match(first_line):
            raise _create_format_error(path, format_name, content_description)


def _create_format_error(path: Path, format_name: str, content_description: str) -> InputError:
    """Create the error that `path` has the unsupported format `format_name`, with a remedy."""
    if format_name == "RDF":
        return InputError(
            f"{path} is RDF, which kgdb does not read as a table of {content_description}. "
            "Give it as a source by itself, with the suffix of its format (.ttl, .nt, .rdf)."
        )
    remedy = (
        "Unpack it"
        if format_name in COMPRESSED_FORMATS
        else f"Export its {content_description} as CSV, TSV or Parquet"
    )
    return InputError(f"{path} is {format_name}, which kgdb does not read. {remedy} first.")
