import shutil
import socket
import stat
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from kgdb import db
from kgdb.db.server import jars, launch
from kgdb.db.server.local_server import DEFAULT_VERSION
from kgdb.errors import DatabaseError, InputError
from kgdb.utils import progress
from tests.db.helpers import make_graph_from_rows, query_scalar


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("KGDB_HOME", str(tmp_path / "a höme"))
    server = db.LocalServer()
    yield server
    server.stop()


def test_server_is_private_and_sends_no_telemetry(database, each_server: db.LocalServer):
    address, status = each_server.start(), each_server.get_status()
    process = psutil.Process(status["pid"])
    listeners = [c.laddr for c in process.net_connections() if c.status != psutil.CONN_ESTABLISHED]
    assert {(ip.removeprefix("::ffff:"), port) for ip, port in listeners} == {
        ("127.0.0.1", address.port)
    }
    assert stat.S_IMODE(each_server.directory.stat().st_mode) == 0o700
    assert stat.S_IMODE((each_server.directory / "password").stat().st_mode) == 0o600
    logs = [path.read_text() for path in each_server.directory.rglob("*.log")]
    assert address.password not in str([address, status, process.environ(), logs])
    setting = "SHOW SETTINGS 'dbms.usage_report.enabled' YIELD value"
    assert query_scalar(database, setting) == "false"
    file_uri = (each_server.directory / "port").as_uri()
    with pytest.raises(DatabaseError, match="allow_csv_import_from_file_urls"):
        db.query(database, "LOAD CSV FROM $file AS row RETURN row", {"file": file_uri})


@pytest.mark.thorough
def test_concurrent_starts_share_one_server_that_restarts_after_kill(server, monkeypatch):
    assert (server.get_status()["running"], server.stop()) == (False, False)
    code = (
        "from kgdb.db import LocalServer; server = LocalServer(); "
        f"print(server.start().uri, server.{db.LocalServer.get_status.__name__}()['pid'])"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    commands = [subprocess.Popen([sys.executable, "-c", code], **pipes) for _ in range(2)]
    command_lines = set()
    while any(command.poll() is None for command in commands):
        for command in commands:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                children = psutil.Process(command.pid).children()
                command_lines.update(" ".join(child.cmdline()) for child in children)
                command.wait(0.05)
    # This would never return if the server held the pipes.
    outputs = [command.communicate() for command in commands]
    first_status = server.get_status()
    assert outputs == [(f"{first_status['uri']} {first_status['pid']}\n", "")] * 2
    assert any("@arguments" in line for line in command_lines)
    assert server.get_environment()["NEO4J_PASSWORD"] not in str(command_lines)

    with db.connect() as database:
        db.load(database, make_graph_from_rows("a r b"))
        psutil.Process(first_status["pid"]).kill()
        with pytest.raises(DatabaseError, match=r"does not answer. Run the command again"):
            db.list_graphs(database)
    assert not server.get_status()["running"]
    events = []
    with progress.use_listener(events.append), db.connect(first_status["uri"]) as database:
        assert db.read(database).entities == ["a", "b"]
    [note] = [event.text for event in events if isinstance(event, progress.Note)]
    assert all(part in note for part in (first_status["uri"], "kgdb db env", "kgdb db stop"))
    # On Windows both are TerminateProcess, so a graceful stop must use neither.
    for method in ("terminate", "kill"):
        monkeypatch.setattr(psutil.Process, method, lambda _: pytest.fail("sent a signal"))
    assert (server.stop(), server.get_status()["running"]) == (True, False)
    assert "Stopped." in (server.directory / "console.log").read_text(encoding="utf-8")


@pytest.mark.thorough
@pytest.mark.skipif(not shutil.which("javac"), reason="needs javac")
def test_launcher_class_matches_its_source(tmp_path):
    source = launch.LAUNCHER_CLASS.with_suffix(".java")
    subprocess.run(["javac", "--release", "21", "-d", tmp_path, source], check=True)
    assert (
        tmp_path / launch.LAUNCHER_CLASS.name
    ).read_bytes() == launch.LAUNCHER_CLASS.read_bytes()


@pytest.mark.thorough
def test_read_only_server_on_new_port_rejects_only_writes(server, monkeypatch):
    with db.connect() as database:
        db.load(database, make_graph_from_rows("a r b"))
    old_address = server.start()
    server.stop()
    monkeypatch.setitem(launch.PRIVACY_SETTINGS, "server.databases.default_to_read_only", "true")
    with socket.create_server(("127.0.0.1", old_address.port)):
        assert not server.owns_address(old_address)
        assert server.start().port != old_address.port
    with db.connect() as database:
        assert db.read(database).entities == ["a", "b"]
        with pytest.raises(DatabaseError, match="read-only"):
            db.load(database, make_graph_from_rows("a r c"))
        with pytest.raises(DatabaseError, match="read-only"):
            db.query(database, "CREATE ()")
    (server.directory / "password").unlink()
    with pytest.raises(DatabaseError, match=r"password.* is missing"):
        server.start()


def test_start_failure_reports_cause_and_log(server, monkeypatch):
    (server.directory / "data" / "databases" / "system").mkdir(parents=True)
    monkeypatch.setitem(launch.PRIVACY_SETTINGS, "server.unknown", "1")
    with pytest.raises(DatabaseError, match=r"stopped while starting.*server.unknown.*console.log"):
        server.start()


def test_start_rejects_home_that_is_not_a_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(DatabaseError, match="KGDB_HOME"):
        db.LocalServer(home=tmp_path / "file").start()


@pytest.fixture
def maven_copy(tmp_path, monkeypatch):
    """Pin a version "1" with one jar, and return that jar's path in a local Maven repository."""
    jar, jar_path = jars.read_pinned_jars(DEFAULT_VERSION)[0], jars.fetch_jars(DEFAULT_VERSION)[0]
    directory = tmp_path.joinpath("m2", *jar.group.split("."), jar.artifact, jar.version)
    directory.mkdir(parents=True)
    (tmp_path / "1.txt").write_text(f"{jar.group}:{jar.artifact}:{jar.version} {jar.checksum}\n")
    monkeypatch.setattr(jars, "PINS_DIRECTORY", tmp_path)
    monkeypatch.setenv("M2_REPO", str(tmp_path / "m2"))
    monkeypatch.setenv("KGDB_CACHE", str(tmp_path / "cache"))
    return shutil.copy(jar_path, directory / f"{jar.artifact}-{jar.version}.jar")


def test_fetch_jars_replaces_corrupt_jar_and_rejects_wrong_checksum(maven_copy):
    [cached_jar] = jars.fetch_jars("1")
    cached_jar.write_bytes(b"damaged")
    assert jars.fetch_jars("1")[0].read_bytes() == maven_copy.read_bytes()
    cached_jar.unlink()
    maven_copy.write_bytes(b"another jar")
    with pytest.raises(DatabaseError, match="pinned SHA-256"):
        jars.fetch_jars("1")
    assert not list(cached_jar.parent.rglob("*.jar"))
    with pytest.raises(InputError, match=r"cannot run Neo4j 2. Choose 1"):
        jars.fetch_jars("2")


def test_fetch_jars_reports_download_failure(maven_copy, monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError

    maven_copy.unlink()
    monkeypatch.setattr("requests.request", raise_connection_error)
    with pytest.raises(DatabaseError, match=r"could not be fetched.*Check the network"):
        jars.fetch_jars("1")
