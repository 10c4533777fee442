"""The local Neo4j server: a detached process on the loopback interface, started on demand."""

import os
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from kgdb.db.address import LOOPBACK_HOST, DatabaseAddress
from kgdb.db.server import launch
from kgdb.errors import DatabaseError
from kgdb.utils import paths, progress

if TYPE_CHECKING:
    from filelock import BaseFileLock

DEFAULT_VERSION = "2026.08.1"
DATABASE_NAME = "neo4j"
# Long enough to recover a large store after a crash.
START_TIMEOUT_SECONDS = 600
STOP_TIMEOUT_SECONDS = 120
POLL_INTERVAL_SECONDS = 0.05


class LocalServer:
    """Starts, stops and inspects the Neo4j process that kgdb manages.

    Args:
        version: A Neo4j version whose jars are pinned.
        home: The parent of the server's directory. Defaults to `KGDB_HOME`.
    """

    def __init__(self, version: str = DEFAULT_VERSION, home: Path | None = None) -> None:
        self.version = version
        # The default directory name has no version, so that the data survives an upgrade.
        name = "neo4j" if version == DEFAULT_VERSION else f"neo4j-{version}"
        self.directory = Path(home or paths.get_home_directory()).resolve() / name
        self._password_file = self.directory / "password"
        self._port_file = self.directory / "port"
        self._log_file = self.directory / "console.log"
        self._stop_file = self.directory / launch.STOP_FILE
        self._staged_data_directory = self.directory / "adopted"

    def start(self) -> DatabaseAddress:
        """Start the server if necessary, wait until it listens, and return its address."""
        with self.acquire_lock():
            process = self._find_process()
            if process is None or not self._is_listening(process):
                with progress.task(f"Starting Neo4j {self.version}"):
                    self._wait_until_listening(process or self._spawn_process())
                progress.note(
                    f"Neo4j is running at {self._get_uri()}. `kgdb db env` shows how to connect, "
                    "and `kgdb db stop` stops it."
                )
            return DatabaseAddress(self._get_uri(), password=self._read_password(), is_local=True)

    def stop(self) -> bool:
        """Stop the server, and return whether it was running."""
        if not self.directory.is_dir():
            return False
        with self.acquire_lock():
            process = self._find_process()
            if process is None:
                return False
            with suppress(psutil.NoSuchProcess):
                for stop_process in (self._request_stop, psutil.Process.kill):
                    stop_process(process)
                    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
                    while time.monotonic() < deadline:
                        if not _is_alive(process):
                            return True
                        time.sleep(POLL_INTERVAL_SECONDS)
            return True

    def _request_stop(self, process: psutil.Process) -> None:
        """Ask `process` to shut down by creating the stop file, without waiting for it.

        `terminate` is the fallback, since it skips Neo4j's shutdown on Windows.
        """
        # A server that an older kgdb started ignores the stop file, and a full disk prevents it.
        with suppress(OSError):
            if launch.LAUNCHER_CLASS.stem in process.cmdline():
                self._stop_file.touch()
                return
        process.terminate()

    def get_status(self) -> dict[str, Any]:
        """Return the fields of `kgdb db status`: `running`, `uri`, `version`, `folder`, `pid`."""
        process = self._find_process()
        return {
            "running": process is not None,
            "uri": self._get_uri() if process else None,
            "version": self.version,
            "folder": str(self.directory),
            "pid": process.pid if process else None,
        }

    def get_environment(self) -> dict[str, str]:
        """Start the server, and return the environment variables that clients connect with."""
        address = self.start()
        return {
            "NEO4J_URI": address.uri,
            "NEO4J_USERNAME": address.username,
            "NEO4J_PASSWORD": address.password or "",
        }

    def owns_address(self, address: DatabaseAddress) -> bool:
        """Return whether `address` refers to this server, or would once it is started."""
        return (
            address.hostname in (LOOPBACK_HOST, "localhost")
            and address.port == self._read_port()
            and (self._find_process() is not None or _find_free_port(address.port) == address.port)
        )

    def has_clients(self) -> bool:
        """Return whether the server has an established TCP connection."""
        process = self._find_process()
        connections = process.net_connections("tcp") if process else []
        return any(connection.status == psutil.CONN_ESTABLISHED for connection in connections)

    def get_transaction_log_state(self) -> tuple[int, int]:
        """Return the newest transaction log's (mtime_ns, size), which every commit changes."""
        logs = (self.directory / "data" / "transactions" / DATABASE_NAME).glob(
            "neostore.transaction.*"
        )
        return max(
            ((log_stat.st_mtime_ns, log_stat.st_size) for log_stat in map(Path.stat, logs)),
            default=(0, 0),
        )

    def stage_data_directory(self, data_directory: Path) -> None:
        """Move `data_directory` so that its database replaces the current one at the next start.

        The server must be stopped.
        """
        data_directory.rename(self._staged_data_directory)

    @cached_property
    def _lock(self) -> "BaseFileLock":
        """The inter-process file lock of the server's directory."""
        from filelock import FileLock

        return FileLock(self.directory / "lock")

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the file lock that other commands need to start, stop or locate the server."""
        try:
            # On Windows only `mkdir` turns this mode into an access control list.
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.directory.chmod(0o700)
            with self._lock:
                yield
        except OSError as error:
            raise DatabaseError(
                f"The local Neo4j in {self.directory} cannot be run: {error}. Check that KGDB_HOME "
                "and KGDB_CACHE name writable directories."
            ) from error

    def _find_process(self) -> psutil.Process | None:
        """Find the server by command line: a recorded pid could be stale, reused or missing."""
        argument, user = launch.format_home_argument(self.directory), psutil.Process().username()
        for pid in psutil.pids():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if argument in process.cmdline() and process.username() == user:
                    return process
        return None

    def _read_port(self) -> int:
        """Return the port of the last start, or 0."""
        try:
            return int(self._port_file.read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return 0

    def _get_uri(self) -> str:
        """Return the Bolt URI with the port of the last start."""
        return f"bolt://{LOOPBACK_HOST}:{self._read_port()}"

    def _read_password(self) -> str:
        """Return the generated password, or raise `DatabaseError` if its file is missing."""
        if not self._password_file.is_file():
            raise DatabaseError(
                f"The local Neo4j's password, {self._password_file}, is missing. Restore it, or "
                f"run `kgdb db stop` and delete {self.directory} to begin with an empty database."
            )
        return self._password_file.read_text(encoding="utf-8").strip()

    def _spawn_process(self) -> psutil.Process:
        """Prepare the jars, data, port, configuration and password, and start Neo4j detached."""
        from kgdb.db.server import jars

        launch.write_launcher_jar(self.directory, jars.fetch_jars(self.version))
        environment = launch.build_environment(self.directory)
        self._stop_file.unlink(missing_ok=True)
        self._install_staged_data()
        port = _find_free_port(self._read_port())
        self._port_file.write_text(str(port), encoding="utf-8")
        (self.directory / "conf").mkdir(exist_ok=True)
        (self.directory / "conf" / "neo4j.conf").write_text(
            launch.render_config(self.version, port), encoding="utf-8"
        )
        if not (self.directory / "data" / "databases" / "system").exists():
            self._create_password(environment)
        with self._log_file.open("wb") as log:
            child = subprocess.Popen(
                launch.build_server_command(self.version, self.directory),
                cwd=self.directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                creationflags=launch.DETACH_FLAGS,
            )
        # The server outlives this process by design. This suppresses Popen's `ResourceWarning`.
        child.returncode = 0
        return psutil.Process(child.pid)

    def _install_staged_data(self) -> None:
        """Replace the database with the staged one. Safe to interrupt and repeat."""
        for subdirectory in ("databases", "transactions"):
            source, destination = (
                self._staged_data_directory / subdirectory / DATABASE_NAME,
                self.directory / "data" / subdirectory / DATABASE_NAME,
            )
            if source.exists():
                shutil.rmtree(destination, ignore_errors=True)
                source.rename(destination)
        shutil.rmtree(self._staged_data_directory, ignore_errors=True)

    def _create_password(self, environment: dict[str, str]) -> None:
        """Generate a password, save it, and set it as Neo4j's initial one with the admin tool."""
        password = secrets.token_hex(16)
        _write_private_file(self._password_file, password)
        # Java reads these arguments from a file, which keeps them out of process lists.
        argument_file = self.directory / "arguments"
        _write_private_file(
            argument_file, f"{launch.ADMIN_TOOL_CLASS} dbms set-initial-password {password}"
        )
        try:
            admin_process = subprocess.run(
                launch.build_java_command(f"@{argument_file.name}"),
                cwd=self.directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
        finally:
            argument_file.unlink()
        if admin_process.returncode:
            self._log_file.write_bytes(
                (admin_process.stdout + admin_process.stderr).replace(password.encode(), b"")
            )
            raise self._create_start_error("could not be given a password")

    def _is_listening(self, process: psutil.Process) -> bool:
        """Return whether `process` listens on the port of the last start."""
        # Probing the port instead could mistake another program for the server.
        with suppress(psutil.Error):
            return any(
                connection.status == psutil.CONN_LISTEN
                and connection.laddr.port == self._read_port()
                for connection in process.net_connections("tcp")
            )
        return False

    def _wait_until_listening(self, process: psutil.Process) -> None:
        """Poll until `process` listens. Raise `DatabaseError` if it exits or times out."""
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not self._is_listening(process):
            if not _is_alive(process):
                raise self._create_start_error("stopped while starting")
            if time.monotonic() > deadline:
                raise self._create_start_error(f"did not listen within {START_TIMEOUT_SECONDS} s")
            time.sleep(POLL_INTERVAL_SECONDS)

    def _create_start_error(self, problem: str) -> DatabaseError:
        """Create the error for `problem`, with the last exception line of the server's log."""
        lines = self._log_file.read_text(encoding="utf-8", errors="replace").splitlines()
        causes = [line for line in lines if line.startswith(("Caused by", "Error", "Exception"))]
        cause = f" ({causes[-1].strip()})" if causes else ""
        return DatabaseError(
            f"The local Neo4j {problem}{cause}. See {self._log_file}, or set NEO4J_URI to use a "
            "Neo4j of your own."
        )


def _is_alive(process: psutil.Process) -> bool:
    """Return whether `process` is running. A zombie counts while it still has other threads."""
    try:
        process.wait(timeout=0)
    except psutil.TimeoutExpired:
        # A container may have no process that reaps orphans.
        with suppress(psutil.NoSuchProcess):
            return bool(process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    return False


def _find_free_port(preferred_port: int) -> int:
    """Return `preferred_port` if it is free on loopback, or else one that the OS assigns."""
    try:
        listener = socket.create_server((LOOPBACK_HOST, preferred_port))
    except (OSError, OverflowError):
        listener = socket.create_server((LOOPBACK_HOST, 0))
    with listener:
        return int(listener.getsockname()[1])


def _write_private_file(path: Path, text: str) -> None:
    """Write `text` to `path`, which is created with mode 0600."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
