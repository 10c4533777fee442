"""Load RDF from a file, a directory, standard input or an `rdflib.Graph`."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.graphml import has_graphml_root
from kgdb.formats.rdf import compression, syntaxes
from kgdb.formats.rdf.compression import strip_compression_suffix
from kgdb.formats.rdf.contexts import LocalContexts
from kgdb.formats.rdf.namespaces import PrefixMap
from kgdb.formats.rdf.rejections import RejectionLog
from kgdb.formats.tabular.directory import list_data_files, match_split_files
from kgdb.formats.tabular.schema import SPLIT_NAMES
from kgdb.graph import Graph
from kgdb.sources.loader_file import DIRECTORY_LOADER_NAME, list_loader_names
from kgdb.sources.rdf_graph import build_graph_from_quads
from kgdb.utils import progress
from kgdb.utils.paths import compute_sha256

if TYPE_CHECKING:
    from kgdb.formats.rdf.reader import QuadReader

STANDARD_INPUT = "-"
MAX_SKIP_NOTES = 20
_NON_RDF_SUFFIXES = (".csv", ".tsv", ".toml", ".xlsx", ".parquet")
_TRAINING_FILE = ("train", True)


@dataclass(frozen=True)
class SpooledSource:
    """A temporary file that holds a stream or an in-memory source, so that it can be read again."""

    path: Path
    # Its name in messages.
    location: str
    origin: str
    syntax: syntaxes.RdfSyntax | None = None
    prefixes: Mapping[str, str] = field(default_factory=dict)


def is_rdf(source: object, format: str | None = None) -> bool:
    """Return whether `source` is RDF. With a `format`, any file without a tabular suffix is."""
    if isinstance(source, SpooledSource) or _is_standard_input(source) or _is_rdflib(source):
        return True
    is_loader = isinstance(source, str) and source.lower() in list_loader_names()
    if is_loader or not isinstance(source, str | os.PathLike):
        return False
    try:
        path = Path(source).expanduser()
        if path.is_dir():
            return bool(str(source).strip()) and _is_rdf_directory(path)
        if not path.exists() or strip_compression_suffix(path).suffix.lower() in _NON_RDF_SUFFIXES:
            return False
        if format or syntaxes.detect_from_extension(path):
            return True
        # Reading the start of a pipe would consume it.
        header = compression.read_header(path, str(path)) if path.is_file() else ""
        # yEd embeds images, whose metadata is RDF.
        return bool(syntaxes.detect_from_header(header)) and not has_graphml_root(header)
    except (InputError, OSError, RuntimeError, ValueError):
        # The reader of other sources reports the invalid path.
        return False


def load_rdf(
    source: object,
    *,
    format: str | None = None,
    base: str | None = None,
    context: object = None,
    skip_bad: bool = False,
    plumbing: bool = False,
    prefixes: Mapping[str, str] | None = None,
) -> Graph:
    """Read an RDF source into a `Graph`.

    Args:
        source: A path, "-" for standard input, an rdflib graph or a `SpooledSource`.
        format: The name of the syntax, or None to detect it.
        base: The base IRI, or None for each file's IRI.
        context: Local copies of JSON-LD's remote contexts; see `LocalContexts.from_option`.
        skip_bad: Whether to skip and list invalid statements.
        plumbing: Whether to keep structural triples: those of blank nodes, lists, OWL axioms and
            reification.
        prefixes: Namespaces by prefix, which take precedence over the source's.

    Raises:
        InputError: If the source is unreadable or invalid, or has no triples to learn from.
    """
    with spool_source(source, format) as spooled_source:
        reader = create_quad_reader(
            spooled_source, format=format, base=base, context=context, skip_bad=skip_bad
        )
        quads, negatives = list[pl.DataFrame](), list[pl.DataFrame]()
        for document in reader.documents:
            split = pl.lit(document.split, pl.String)
            (negatives if document.is_negative else quads).extend(
                batch.with_columns(split=split) for batch in reader.read_document(document)
            )
        name, origin = get_name_and_origin(spooled_source)
    rejections = reader.rejections
    for line in rejections.messages[:MAX_SKIP_NOTES]:
        progress.note(f"Skipped {line}")
    if len(rejections.messages) > MAX_SKIP_NOTES:
        progress.note(
            f"Skipped {rejections.counts_by_reason.total():,} in all. `kgdb load` lists more."
        )
    prefix_map = PrefixMap(prefixes or {}, reader.prefixes)
    return build_graph_from_quads(
        quads, prefix_map, name=name, origin=origin, plumbing=plumbing, negatives=negatives
    )


@contextmanager
def spool_source(source: object, format: str | None = None) -> Iterator[object]:
    """Yield a `SpooledSource` for a stream or an rdflib graph, and any other `source` unchanged."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    is_pipe = path is not None and is_rdf(path, format) and path.is_fifo()
    if not (_is_standard_input(source) or _is_rdflib(source) or is_pipe):
        yield source
        return
    with tempfile.TemporaryDirectory(prefix="kgdb-") as temporary_directory:
        yield _copy_to_spool(
            source, Path(temporary_directory, path.name if path and is_pipe else "graph")
        )


def get_name_and_origin(source: object) -> tuple[str, str]:
    """Return the default graph name and the origin of a source from `spool_source`."""
    if isinstance(source, SpooledSource):
        return strip_compression_suffix(source.path).stem, source.origin
    path = _to_path(source)
    absolute_path = path.resolve()
    return absolute_path.name if path.is_dir() else strip_compression_suffix(path).stem, str(
        absolute_path
    )


def create_quad_reader(
    source: object, *, format: str | None, base: str | None, skip_bad: bool, context: object = None
) -> "QuadReader":
    """Create a `QuadReader` for a source from `spool_source`. The options are those of `load_rdf`.

    With `skip_bad`, invalid statements are skipped instead of raising `InputError`.

    Raises:
        InputError: If the source is not a file or directory, or an option is invalid.
    """
    from kgdb.formats.rdf.reader import QuadReader, RdfDocument

    contexts = LocalContexts.from_option(context)
    syntax, rejections = syntaxes.get_syntax(format) if format else None, RejectionLog(skip_bad)
    if isinstance(source, SpooledSource):
        document = RdfDocument(source.path, source.location, None, source.syntax or syntax)
        return QuadReader([document], base, rejections, dict(source.prefixes), contexts)
    path = _to_path(source)
    files = _list_rdf_files(path) if path.is_dir() else [path]
    if path.is_dir():
        _note_ignored_tables(path)
    elif not path.is_file():
        raise InputError(
            f"{path} is not a file. Give a file, a directory, or - for standard input."
        )
    splits = _assign_splits(files) if path.is_dir() else {}
    documents = [
        RdfDocument(file, str(file), file.resolve().as_uri(), syntax, split, not is_true)
        for file in files
        for split, is_true in [splits.get(file, (None, True))]
    ]
    return QuadReader(documents, base, rejections, contexts=contexts)


def _to_path(source: object) -> Path:
    """Convert `source` to a path with "~" expanded. Raise `InputError` for other types."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"An object of type {type(source).__name__} is not RDF. Give a path or an rdflib graph."
        )
    return Path(source).expanduser()


def _is_standard_input(source: object) -> bool:
    return isinstance(source, str) and source == STANDARD_INPUT


def _is_rdflib(source: object) -> bool:
    """Return whether `source` is an rdflib graph.

    Check without importing rdflib, which is already imported if one of its graphs exists.
    """
    return "rdflib" in sys.modules and isinstance(source, sys.modules["rdflib"].Graph)


def _list_rdf_files(directory: Path) -> list[Path]:
    """List the sorted, visible files of `directory` that have an RDF extension."""
    visible = (path for path in directory.iterdir() if not path.name.startswith("."))
    return sorted(
        path for path in visible if syntaxes.detect_from_extension(path) and path.is_file()
    )


def _list_tables(directory: Path) -> list[Path]:
    """List the data files of `directory` that have no RDF extension."""
    return [path for path in list_data_files(directory) if not syntaxes.detect_from_extension(path)]


def _assign_splits(files: list[Path]) -> dict[Path, tuple[str, bool]]:
    """Map files to (split, is_true). Without a training file, only negatives get a split."""
    matches = match_split_files([strip_compression_suffix(file) for file in files])
    if _TRAINING_FILE not in matches.values():
        matches = {
            path: (split, False) for path, (split, is_true) in matches.items() if not is_true
        }
    return {file: match for file in files if (match := matches.get(strip_compression_suffix(file)))}


def _is_rdf_directory(directory: Path) -> bool:
    """Return whether to read `directory` as RDF rather than as tables.

    An RDF dump may include small tables, and a directory of splits may include an ontology.
    """
    files, tables = _list_rdf_files(directory), _list_tables(directory)
    # Only a plain name counts: trainingSet.tsv beside a dump lists labelled nodes, not triples.
    has_training_table = any(
        SPLIT_NAMES.get(strip_compression_suffix(path).stem.lower()) == "train" for path in tables
    )
    if not files or (directory / DIRECTORY_LOADER_NAME).exists() or has_training_table:
        return False
    return sum(p.stat().st_size for p in files) >= sum(p.stat().st_size for p in tables)


def _note_ignored_tables(directory: Path) -> None:
    """Emit a note that names the tables in an RDF `directory`, which are not read."""
    if tables := _list_tables(directory):
        names = ", ".join(path.name for path in tables)
        progress.note(f"{directory}: read the RDF files, and not {names}.")


def _copy_to_spool(source: Any, path: Path) -> SpooledSource:
    """Copy an rdflib graph, standard input or a pipe to `path`, so that it can be read again."""
    spool = SpooledSource(path, "standard input" if _is_standard_input(source) else str(source), "")
    try:
        if _is_rdflib(source):
            prefixes = {prefix: str(namespace) for prefix, namespace in source.namespaces()}
            spool = SpooledSource(path, "an rdflib graph", "", syntaxes.N_QUADS, prefixes)
            path.write_bytes(_serialize_rdflib_graph(source))
        elif _is_standard_input(source):
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("The source - reads RDF from standard input. Pipe some into it.")
            with path.open("wb") as spool_file:
                shutil.copyfileobj(sys.stdin.buffer, spool_file)
        else:
            with _to_path(source).open("rb") as pipe, path.open("wb") as spool_file:
                shutil.copyfileobj(pipe, spool_file)
    except OSError as error:
        raise InputError(
            f"Cannot copy {spool.location} to {path}: {error.strerror}. Set TMPDIR to a directory "
            "with enough free space."
        ) from error
    return replace(spool, origin=f"{spool.location} ({compute_sha256(path)[:12]})")


def _serialize_rdflib_graph(graph: Any) -> bytes:
    """Serialize `graph` as N-Quads or N-Triples, with sorted lines for a stable checksum."""
    try:
        text = graph.serialize(format="nquads" if graph.context_aware else "nt", encoding="utf-8")
    except Exception as error:  # rdflib raises nothing narrower for a bad IRI.
        raise InputError(f"The rdflib graph is not valid RDF: {error}") from error
    # rdflib's order differs from one process to the next.
    return b"\n".join(sorted(text.split(b"\n")))
