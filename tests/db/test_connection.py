import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kgdb import db
from kgdb.db import connection
from kgdb.errors import DatabaseError, InputError
from kgdb.utils import progress
from tests.db.helpers import make_graph_from_rows


def test_is_address_distinguishes_uris_from_paths():
    assert all(map(db.is_address, ["neo4j://h", "bolt://h:1", "neo4j+s://h", "BOLT+ssc://h"]))
    assert not any(map(db.is_address, ["neo4j", "neo4j.csv", "data/bolt://x", "https://h"]))


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("localhost:7687", "not a database address"),
        ("neo4j://", "not a database address"),
        ("neo4j://localhost:port", "not a database address"),
        ("neo4j://localhost/movies", "NEO4J_DATABASE"),
        ("neo4j://me:secret@localhost", "NEO4J_PASSWORD"),
    ],
)
def test_address_rejects_malformed_uri(uri, message):
    with pytest.raises(InputError, match=message) as error_info:
        db.DatabaseAddress(uri)
    assert "secret" not in str(error_info.value)


@pytest.mark.parametrize("scheme", ["bolt", "neo4j", "neo4j+s"])
def test_connect_reports_unreachable_server(scheme):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unused_socket.getsockname()[1]}"
        with pytest.raises(DatabaseError, match=f"{host} cannot be reached.*running") as error_info:
            db.connect(f"{scheme}://{host}")
    assert "\n" not in str(error_info.value)


def test_connect_defaults_to_local_server_and_recognizes_its_uri(local_database, monkeypatch):
    port = local_database.host.partition(":")[2]
    for uri in (None, local_database.uri, f"neo4j://localhost:{port}"):
        with db.connect(uri) as connected:
            assert (connected.is_local, connected.host) == (True, local_database.host)
            assert db.load(connected, make_graph_from_rows("a r b")).read == 1
    monkeypatch.setenv("NEO4J_PASSWORD", "for another server")
    with db.connect() as connected:
        assert connected.database == "neo4j"


def test_connect_reads_credentials_from_environment(each_server, monkeypatch, tmp_path):
    variables = each_server.get_environment()
    monkeypatch.setenv("KGDB_HOME", str(tmp_path))
    with pytest.raises(DatabaseError, match="needs a password"):
        db.connect(variables["NEO4J_URI"])
    monkeypatch.setenv("NEO4J_PASSWORD", "mistaken")
    with pytest.raises(DatabaseError, match="refused the password of user 'neo4j'"):
        db.connect(variables["NEO4J_URI"])
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with db.connect() as connected:
        assert not connected.is_local
    monkeypatch.setenv("NEO4J_DATABASE", "absent")
    with pytest.raises(DatabaseError, match=r"no database 'absent'. Check NEO4J_DATABASE"):
        db.connect()
    assert list(tmp_path.iterdir()) == []


HOLD_WRITER_LOCK_SCRIPT = f"""
import os
from kgdb import db
database = db.connect(os.environ["NEO4J_URI"])
with database, database.{db.Database.acquire_writer_lock.__name__}():
    print(flush=True)
    input()
"""


def test_writer_lock_is_released_when_holder_is_killed(database, each_server, monkeypatch):
    monkeypatch.setattr(connection, "WAIT_NOTICE_SECONDS", 0.3)
    for name, value in each_server.get_environment().items():
        monkeypatch.setenv(name, value)
    waited = threading.Event()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD_WRITER_LOCK_SCRIPT], **pipes) as holder:
        holder.stdout.readline()

        def kill_once_waiting(event):
            if isinstance(event, progress.Note) and "Waiting" in event.text:
                waited.set()
                holder.kill()

        with progress.use_listener(kill_once_waiting), database.acquire_writer_lock():
            assert waited.is_set()


def test_writer_lock_waits_for_previous_holders_last_write(database, each_server):
    written, waited = threading.Event(), threading.Event()

    def write_slowly(run):
        list(run("CREATE (:Late)"))
        written.set()
        assert waited.wait(60)

    with db.Database(each_server.start()) as previous_holder, ThreadPoolExecutor() as pool:
        with previous_holder.acquire_writer_lock():
            pool.submit(previous_holder.run_transaction, write_slowly, writes=True)
            assert written.wait(60)
        threading.Timer(0.5, waited.set).start()
        with database.acquire_writer_lock():
            assert len(database.read("MATCH (n:Late) RETURN n")) == 1


INTERRUPT_SCRIPT = """
import signal
from kgdb import db
signal.signal(signal.SIGALRM, signal.default_int_handler)
with db.connect() as database:
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    {blocked}
"""


@pytest.mark.parametrize(
    "blocked",
    [
        f"db.{db.unload.__name__}(database, 'g')",
        "db.query(database, 'CREATE INDEX FOR (n:KgdbTurn) ON (n.other)')",
    ],
)
def test_keyboard_interrupt_does_not_wait_for_server(local_database, blocked):
    command = [sys.executable, "-c", INTERRUPT_SCRIPT.format(blocked=blocked)]
    with local_database.acquire_writer_lock():
        process = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert process.stderr.endswith("KeyboardInterrupt\n")


def test_write_fails_after_writer_lock_is_lost(database):
    with database.acquire_writer_lock():
        database.run(
            "SHOW TRANSACTIONS YIELD transactionId AS id, currentQuery "
            "WHERE NOT currentQuery CONTAINS 'SHOW' "
            "TERMINATE TRANSACTIONS id YIELD message RETURN message",
            {},
        )
        with pytest.raises(DatabaseError, match="erminated"):
            database.write("CREATE ()")


@pytest.mark.parametrize(
    ("exports", "forbidden_modules"),
    [
        (
            [db.LocalServer, db.is_address, db.list_named_queries],
            {"neo4j", "polars", "numpy", "jgo"},
        ),
        ([db.connect, db.query, db.is_write_query], {"polars", "jgo"}),
        ([db.load, db.read, db.publish, db.unload], {"torch", "numba"}),
    ],
)
def test_lazy_exports_do_not_import_heavy_dependencies(exports, forbidden_modules):
    names = ", ".join(export.__name__ for export in exports)
    code = f"import sys; from kgdb.db import {names}; print(*sys.modules)"
    assert not forbidden_modules & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )
