"""Loads the local database with Neo4j's offline importer, if it is empty and has no other client.

The store is built in a temporary directory, so nothing changes until one rename hands it to the
server. Its graph has the state "loading", and any later interruption is completed over Bolt.
"""

import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import polars as pl
from filelock import FileLock, Timeout

from kgdb.db import layout
from kgdb.db.address import DatabaseAddress
from kgdb.db.connection import Database, Row
from kgdb.db.cypher import render_query
from kgdb.db.server import jars, launch
from kgdb.db.server.local_server import DATABASE_NAME, LocalServer
from kgdb.db.stores.import_files import MAX_CHARACTERS, ImportFiles, is_importable_text
from kgdb.utils import progress

# Below this many triples, the importer's start and the server's restart cost more than they save.
MIN_TRIPLES = 500_000
IMPORTED_COUNT_PATTERN = re.compile(r"^\s*(\d+) (nodes|relationships|properties)\s*$", re.MULTILINE)


class OfflineImportError(Exception):
    """The offline importer cannot be used. The message completes the clause "since ..."."""


@contextmanager
def acquire_writer_lock_after_import(
    db: Database, triple_count: int, write_files: Callable[[ImportFiles], None]
) -> Iterator[bool]:
    """Hold the writer lock, after running the offline importer if it applies.

    Args:
        db: The destination database.
        triple_count: The size of the graph. Below `MIN_TRIPLES` the importer is not used.
        write_files: Writes the graph to the import files. May raise `OfflineImportError`.

    Yields:
        Whether the offline importer loaded the graph.
    """
    server = LocalServer()
    is_local_database = (
        db.is_local
        and db.database == DATABASE_NAME
        and server.owns_address(DatabaseAddress(db.uri))
    )
    with ExitStack() as exit_stack:
        is_imported = False
        if triple_count >= MIN_TRIPLES and is_local_database and _is_empty(db):
            try:
                _import_offline(db, server, write_files, exit_stack)
                is_imported = True
            except OfflineImportError as error:
                progress.note(f"Loading without the faster offline importer, since {error}.")
        if not is_imported:
            exit_stack.enter_context(db.acquire_writer_lock())
        yield is_imported


def check_importable(texts: pl.Series) -> None:
    """Raise `OfflineImportError` unless the importer stores all `texts` unchanged."""
    if not texts.to_frame("text").select(is_importable_text(pl.col("text")).all()).item():
        raise OfflineImportError("a name is empty or has a control character")


def check_list_lengths(texts: pl.Series) -> None:
    """Raise `OfflineImportError` if one of the joined lists `texts` is too long for a line."""
    if (texts.str.len_bytes() > MAX_CHARACTERS).any():
        raise OfflineImportError("a triple has too many times or weights")


def add_graph_record(files: ImportFiles, name: str, record: Row) -> None:
    """Write the catalog node of the graph `name`, with the properties in `record`."""
    non_empty_properties = {
        key: value for key, value in record.items() if value not in (None, [], [""])
    }
    labels = pl.Series([layout.GRAPH_LABEL])
    shared_properties = pl.DataFrame({"format:long": [layout.GRAPH_FORMAT]})
    if files.add_heterogeneous_nodes(
        labels, shared_properties, [non_empty_properties | {"name": name}]
    )[1]:
        raise OfflineImportError("the graph's names are too long or have a control character")


def _import_offline(
    db: Database,
    server: LocalServer,
    write_files: Callable[[ImportFiles], None],
    exit_stack: ExitStack,
) -> None:
    """Build a database with the offline importer, and replace the empty local one with it.

    Restart `server`, and acquire the writer lock on `exit_stack`. Raise `OfflineImportError` if
    another program uses the database meanwhile.
    """
    with _create_import_directory(server.directory / "importing") as import_directory:
        with server.acquire_lock(), db.disconnect_temporarily(server.start):
            _check_no_clients(server)
        files = ImportFiles(import_directory)
        with progress.task("Preparing for the offline importer"):
            write_files(files)
        with progress.task("Running the offline importer"):
            _run_importer(server, files)
        # Other commands wait for this lock before they connect.
        with server.acquire_lock():
            initial_log_state = server.get_transaction_log_state()
            if not _is_empty(db):
                raise OfflineImportError("the database is no longer empty")
            with db.disconnect_temporarily(server.start):
                _check_no_clients(server)
                server.stop()
                if server.get_transaction_log_state() != initial_log_state:
                    raise OfflineImportError("another program has just written to the database")
                server.stage_data_directory(import_directory / "data")
            exit_stack.enter_context(db.acquire_writer_lock())


def _is_empty(db: Database) -> bool:
    """Return whether `db` has no nodes, and only Neo4j's two default lookup indexes."""
    if db.read(render_query("has-nodes"))[0]["found"]:
        return False
    # Every new database has these two token lookup indexes.
    return [row["type"] for row in db.read(render_query("indexes"))] == ["LOOKUP", "LOOKUP"]


def _check_no_clients(server: LocalServer) -> None:
    """Raise `OfflineImportError` if a program is connected to `server`."""
    if server.has_clients():
        raise OfflineImportError("another program is connected to the local Neo4j")


@contextmanager
def _create_import_directory(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory on the server's file system, so a rename can move the store."""
    try:
        with FileLock(parent.with_suffix(".lock"), blocking=False):
            # Remove a killed import's files. Its importer may still run, in its own subdirectory.
            shutil.rmtree(parent, ignore_errors=True)
            parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as directory:
                yield Path(directory)
    except Timeout as error:
        raise OfflineImportError("another command is using it") from error
    except OSError as error:
        raise OfflineImportError(f"its files cannot be written in {parent} ({error})") from error


def _run_importer(server: LocalServer, files: ImportFiles) -> None:
    """Run Neo4j's importer on `files`. Raise `OfflineImportError` if it fails or drops data."""
    (files.directory / "conf").mkdir()
    (files.directory / "conf" / "neo4j.conf").write_text(
        launch.render_config(server.version, 0), encoding="utf-8"
    )
    # An argument file avoids the command-line length limit.
    arguments = [
        launch.ADMIN_TOOL_CLASS,
        "database",
        "import",
        "full",
        DATABASE_NAME,
        *files.arguments,
    ]
    (files.directory / "arguments").write_text("\n".join(arguments), encoding="utf-8")
    launch.write_launcher_jar(files.directory, jars.fetch_jars(server.version))
    importer = subprocess.run(
        launch.build_java_command("@arguments"),
        cwd=files.directory,
        env=launch.build_environment(files.directory),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    log_path = server.directory / "import.log"
    log_path.write_bytes(importer.stdout)
    if importer.returncode:
        raise OfflineImportError(f"it failed (see {log_path})")
    reported_counts = IMPORTED_COUNT_PATTERN.findall(importer.stdout.decode(errors="replace"))
    if Counter({kind: int(count) for count, kind in reported_counts}) != files.counts:
        raise OfflineImportError(
            f"it did not store all nodes, relationships and properties (see {log_path})"
        )
