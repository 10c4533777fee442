"""A connection to one database, with retries, the writer lock and error translation."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, Self, TypeGuard

import neo4j
from neo4j import exceptions

from kgdb.db import retry
from kgdb.db.address import DEFAULT_USERNAME, DatabaseAddress
from kgdb.db.cypher import render_query
from kgdb.db.retry import MEMORY_CODES, READ_ONLY_CODES, get_error_code
from kgdb.db.server.local_server import LocalServer
from kgdb.errors import DatabaseError, InputError
from kgdb.utils import progress

Row = dict[str, Any]
# Runs a query. Takes Cypher and keyword parameters, like `Database.read`.
QueryRunner = Callable[..., Iterable[Row]]

MIN_SERVER_VERSION = (5, 26)
CONNECT_TIMEOUT_SECONDS = 10
WAIT_NOTICE_SECONDS = 2
POLL_INTERVAL_SECONDS = 0.05
# Transaction metadata that identifies the writes of the writer lock's holder.
WRITER_LOCK_METADATA = {"kgdb_turn": True}
# How many times a write operation runs if it keeps losing its connection.
MAX_OPERATION_ATTEMPTS = 5
DRIVER_ERRORS = (exceptions.Neo4jError, exceptions.DriverError)
HALTED_CODES = ("TransactionStartFailed", "DatabaseUnavailable")
STORAGE_CODES = ("TransactionCommitFailed", "TransactionLogError", *HALTED_CODES)
_NULL_HANDLER = logging.NullHandler()


class ReadOnlyError(DatabaseError):
    """The server refused the write before any data was changed."""


class ContentionError(DatabaseError):
    """A transaction kept failing for locks or memory. A smaller one may commit."""


class InterruptedWriteError(DatabaseError):
    """A lost connection released the writer lock, or left the outcome of a commit unknown."""


def restart_after_failover[**P, T](
    operation: Callable[Concatenate["Database", P], T],
) -> Callable[Concatenate["Database", P], T]:
    """Rerun `operation` after an `InterruptedWriteError`, once the server accepts writes again.

    `operation` must call `acquire_writer_lock` itself, and complete an interrupted run's writes.
    """

    @wraps(operation)
    def run_operation(db: "Database", /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `operation` up to `MAX_OPERATION_ATTEMPTS` times, until it is not interrupted."""
        for _ in range(MAX_OPERATION_ATTEMPTS - 1):
            try:
                return operation(db, *args, **kwargs)
            except InterruptedWriteError:
                progress.note(f"Writing to the {db} was interrupted, and is being restarted.")
                db.run_transaction(lambda run: list(run(render_query("ping"))), writes=True)
        return operation(db, *args, **kwargs)

    return run_operation


def connect(uri: str | None = None) -> "Database":
    """Open a database.

    Args:
        uri: The server's URI. Defaults to `NEO4J_URI`, and then to the local server, which starts
            on demand. The credentials and database name come from `NEO4J_USERNAME`,
            `NEO4J_PASSWORD` and `NEO4J_DATABASE`.

    Returns:
        The open database. A remote one that only `NEO4J_URI` selects has `is_write_allowed=False`.

    Raises:
        InputError: The URI is malformed.
        DatabaseError: The server is unreachable, rejects the credentials or is too old.
    """
    server = LocalServer()
    is_explicit = bool(uri)
    uri = uri or os.environ.get("NEO4J_URI")
    if not uri:
        return _open_local_database(server, lambda local_address: local_address)
    address = DatabaseAddress(
        uri,
        username=os.environ.get("NEO4J_USERNAME") or DEFAULT_USERNAME,
        password=os.environ.get("NEO4J_PASSWORD") or None,
        database=os.environ.get("NEO4J_DATABASE") or None,
    )

    def merge_with_local_address(local_address: DatabaseAddress) -> DatabaseAddress:
        """Return `address` with the local server's host, port and (as a default) password."""
        # "localhost" may also resolve to ::1, where another program could be listening.
        loopback_uri = (
            f"{address.uri.partition('://')[0]}://{local_address.hostname}:{local_address.port}"
        )
        return replace(
            address,
            uri=loopback_uri,
            password=address.password or local_address.password,
            is_local=True,
        )

    if server.owns_address(address):
        return _open_local_database(server, merge_with_local_address)
    database = Database(address)
    database.is_write_allowed = is_explicit
    return database


def _open_local_database(
    server: LocalServer, resolve_address: Callable[[DatabaseAddress], DatabaseAddress]
) -> "Database":
    """Connect to the local server, and restart it if it has halted.

    After a failed write, such as on a full disk, Neo4j refuses all requests until a restart.
    """

    def open_unless_halted() -> Database | None:
        """Start the server and connect to it, or return None if its database has halted."""
        try:
            return Database(resolve_address(server.start()))
        except DatabaseError as error:
            if get_error_code(error.__cause__).endswith(HALTED_CODES):
                return None
            raise

    if database := open_unless_halted():
        return database
    with server.acquire_lock():
        # Another command may have restarted it meanwhile.
        if database := open_unless_halted():
            return database
        progress.note("The local Neo4j has halted after an error, and is being restarted.")
        server.stop()
        return Database(resolve_address(server.start()))


class Database:
    """An open database. Query methods take Cypher and return rows of the driver's values.

    Driver errors are raised as `DatabaseError`.

    Attributes:
        uri: The server's URI.
        host: The server's `hostname:port`.
        database: The database name.
        version: The server's major and minor version.
        is_local: Whether the server is the `LocalServer`.
    """

    # False if only NEO4J_URI selected this database, until the user confirms a write.
    is_write_allowed = True

    def __init__(self, address: DatabaseAddress) -> None:
        self._open(address)

    def _open(self, address: DatabaseAddress) -> None:
        """Create the driver for `address`, and read the database's name and server version."""
        self.uri = address.uri
        self.is_local = address.is_local
        self.host = f"{address.hostname}:{address.port}"
        self._address = address
        self._lock_transaction: neo4j.Transaction | None = None
        # With no handler at all, Python would print the driver's warnings of each retry.
        logging.getLogger("neo4j").addHandler(_NULL_HANDLER)
        with self._translate_errors(), ExitStack() as cleanup_on_failure:
            self._driver = cleanup_on_failure.enter_context(
                neo4j.GraphDatabase.driver(
                    address.uri,
                    auth=(address.username, address.password) if address.password else None,
                    connection_timeout=CONNECT_TIMEOUT_SECONDS,
                    # `_retry` does this, with a policy for each class of error.
                    max_transaction_retry_time=0,
                    notifications_min_severity="OFF",
                    telemetry_disabled=True,
                )
            )
            with self._open_session(address.database, neo4j.READ_ACCESS) as session:
                summary = session.run("CALL db.ping()").consume()
            self.database: str = summary.database or address.database or ""
            self.version = self._parse_server_version(summary.server.agent)
            cleanup_on_failure.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        return f"database {self.database!r} at {self.host}"

    def close(self) -> None:
        """Close the driver and all its connections."""
        self._driver.close()

    @contextmanager
    def disconnect_temporarily(self, get_address: Callable[[], DatabaseAddress]) -> Iterator[None]:
        """Close all connections, and on exit reconnect to `get_address()` without bookmarks."""
        self.close()
        try:
            yield
        finally:
            self._open(get_address())

    def read(self, cypher: str, /, **parameters: Any) -> list[Row]:
        """Run `cypher` in one read transaction, with retries, and return its rows."""
        return self._execute(cypher, parameters, neo4j.RoutingControl.READ)

    def read_without_retry(self, cypher: str, /, **parameters: Any) -> list[Row]:
        """Run a short read in one round trip on the calling thread, without retries."""
        with (
            self._translate_errors(),
            self._open_session(self.database, neo4j.READ_ACCESS) as session,
        ):
            return [dict(record) for record in session.run(cypher, parameters)]

    def write(self, cypher: str, /, **parameters: Any) -> list[Row]:
        """Run `cypher` in one write transaction, retried after a deadlock or disconnection."""
        return self._execute(cypher, parameters, neo4j.RoutingControl.WRITE)

    def run_transaction[T](self, callback: Callable[[QueryRunner], T], *, writes: bool) -> T:
        """Run several queries in one transaction.

        Args:
            callback: Receives a function that runs a query and streams its rows. It is called again
                on each retry.
            writes: Whether the transaction writes.

        Returns:
            The result of `callback`.
        """

        @neo4j.unit_of_work(metadata=self._transaction_metadata)
        def run_callback(transaction: neo4j.ManagedTransaction) -> T:
            """Call `callback` with a function that runs queries in `transaction`."""
            return callback(
                lambda cypher, **parameters: map(dict, transaction.run(cypher, parameters))
            )

        def fetch_result() -> T:
            """Run `callback` in one transaction of a new session, and return its result."""
            with self._open_session(self.database) as session:
                return (session.execute_write if writes else session.execute_read)(run_callback)

        return self._retry(fetch_result, writes=writes)

    def check_write_allowed(self) -> None:
        """Raise `InputError` unless `is_write_allowed` is set."""
        if not self.is_write_allowed:
            raise InputError(
                f"Only NEO4J_URI selects the {self}, so nothing was written. To write to it, "
                f"pass its address: db.connect({self.uri!r})."
            )

    def is_read_only(self) -> bool:
        """Return whether the database is read-only for all users. Privileges are not checked."""
        return bool(
            self.read(render_query("is-read-only"), database=self.database)[0]["is_read_only"]
        )

    def run(self, cypher: str, parameters: Mapping[str, Any]) -> list[Row]:
        """Run user-supplied Cypher without retries. It may manage its own transactions."""

        def fetch_result() -> list[Row]:
            """Run `cypher` as an auto-commit query, and return its rows."""
            with self._open_session(self.database) as session:
                return [dict(record) for record in session.run(cypher, dict(parameters))]

        with self._translate_errors():
            return _run_in_thread(fetch_result).result()

    def explain(self, cypher: str, parameters: Mapping[str, Any]) -> neo4j.ResultSummary:
        """Return the query plan of `cypher` without running it."""
        with (
            self._translate_errors(),
            self._open_session(self.database, neo4j.READ_ACCESS) as session,
        ):
            return session.run(f"EXPLAIN {cypher}", dict(parameters)).consume()

    @contextmanager
    def acquire_writer_lock(self) -> Iterator[None]:
        """Hold the writer lock, which serializes the writes of kgdb commands on all machines.

        The lock is an open transaction, so the server releases it when its holder disconnects.

        Raises:
            InputError: `is_write_allowed` is false.
            ReadOnlyError: The database is read-only, or the user may not write.
        """
        self.check_write_allowed()
        session = self._open_session(self.database)

        def acquire_lock() -> neo4j.Transaction:
            """Block until the writer lock is free, and return the transaction that holds it."""
            lock_transaction = session.begin_transaction(timeout=0)
            lock_transaction.run(render_query("take-turn")).consume()
            return lock_transaction

        def count_running_writes(run: QueryRunner) -> int:
            """Count the running transactions that a holder of the writer lock started."""
            [row] = run(render_query("turn-writes"), database=self.database)
            return int(row["running"])

        def release_lock(_: object) -> None:
            """Close the session that holds the lock, ignoring driver errors."""
            # Closing rolls back the lock transaction. After a disconnection the server does.
            with suppress(*DRIVER_ERRORS):
                session.close()

        acquisition = _run_in_thread(acquire_lock)
        try:
            if wait([acquisition], WAIT_NOTICE_SECONDS).not_done:
                progress.note(f"Waiting for another kgdb command to finish writing to the {self}.")
            with self._translate_errors(is_restartable=True):
                error = acquisition.exception()
                if is_write_refusal(error) and not self._is_unavailable(error):
                    raise ReadOnlyError(self._format_error(error)) from error
                lock_transaction = acquisition.result()
            # A dead holder's lock is released at once, while its last write may still commit.
            while self.run_transaction(count_running_writes, writes=True):
                time.sleep(POLL_INTERVAL_SECONDS)
            self._lock_transaction = lock_transaction
            yield
        finally:
            self._lock_transaction = None
            acquisition.add_done_callback(release_lock)

    @property
    def _transaction_metadata(self) -> Row | None:
        """The metadata that tags transactions while the writer lock is held, else None."""
        return None if self._lock_transaction is None else WRITER_LOCK_METADATA

    def _check_writer_lock(self) -> None:
        """Raise if the writer lock was acquired and its transaction has since been lost."""
        if self._lock_transaction is not None:
            with self._translate_errors(is_restartable=True):
                self._lock_transaction.run(render_query("ping")).consume()

    def _open_session(self, database: str | None, mode: str = neo4j.WRITE_ACCESS) -> neo4j.Session:
        """Open a session that shares bookmarks with all others, so it sees their writes."""
        return self._driver.session(
            database=database,
            default_access_mode=mode,
            bookmark_manager=self._driver.execute_query_bookmark_manager,
        )

    def _execute(self, cypher: str, parameters: Row, routing: neo4j.RoutingControl) -> list[Row]:
        """Run `cypher` in one transaction, with retries, and return its rows."""

        def fetch_result() -> list[Row]:
            query = neo4j.Query(cypher, self._transaction_metadata)
            result = self._driver.execute_query(
                query, parameters, database_=self.database, routing_=routing
            )
            return [dict(record) for record in result.records]

        return self._retry(fetch_result, writes=routing == neo4j.RoutingControl.WRITE)

    def _retry[T](self, fetch_result: Callable[[], T], *, writes: bool) -> T:
        """Return `fetch_result()`, retried after transient errors and server unavailability.

        If `writes` is set, each attempt checks the writer lock first, and a commit with an unknown
        outcome is not retried.
        """
        timeout = retry.get_retry_timeout(is_local=self.is_local)
        deadline, failure_count = None, 0
        with self._translate_errors(is_restartable=writes and self._lock_transaction is not None):
            for _ in retry.iterate_attempts():
                if writes:
                    self._check_writer_lock()
                try:
                    return _run_in_thread(fetch_result).result()
                except DRIVER_ERRORS as error:
                    if not self._is_unavailable(error):
                        failure_count += 1
                        if failure_count >= retry.get_max_attempts(error):
                            raise
                    elif writes and isinstance(error, exceptions.IncompleteCommit):
                        raise
                    elif deadline is None:
                        deadline = time.monotonic() + timeout
                        if timeout > retry.RECONNECT_TIMEOUT_SECONDS:
                            progress.note(f"The {self} is unavailable. Retrying for {timeout} s.")
                    elif time.monotonic() > deadline:
                        raise DatabaseError(self._format_error(error)) from error
        raise AssertionError("iterate_attempts is infinite")

    def _is_unavailable(self, error: BaseException | None) -> bool:
        """Return whether `error` means that the connection or the cluster's leader was lost."""
        return retry.is_unavailable(error, is_routed=self.uri.lower().startswith("neo4j"))

    def _parse_server_version(self, agent: str) -> tuple[int, ...]:
        """Parse an agent such as `Neo4j/2026.08.1` or `Neo4j/5.27-aura`, and reject old ones."""
        release = agent.partition("/")[2].partition("-")[0]
        version = tuple(int(part) for part in release.split(".")[:2] if part.isdigit())
        if version < MIN_SERVER_VERSION:
            raise DatabaseError(
                f"The server at {self.host} is {agent}. Use Neo4j 5.26 or later, or leave the "
                "address out to use kgdb's own."
            )
        return version

    @contextmanager
    def _translate_errors(self, *, is_restartable: bool = False) -> Iterator[None]:
        """Convert driver errors in this context to `DatabaseError` or `ContentionError`.

        If `is_restartable`, an unavailable remote server raises `InterruptedWriteError`.
        """
        try:
            yield
        except DRIVER_ERRORS as error:
            error_class = ContentionError if retry.get_max_attempts(error) else DatabaseError
            if is_restartable and not self.is_local and self._is_unavailable(error):
                error_class = InterruptedWriteError
            raise error_class(self._format_error(error)) from error

    def _format_error(self, error: Exception) -> str:
        """Return the user-facing message, with cause and remedy, for a driver `error`."""
        server_name = f"Neo4j at {self.host}"
        if isinstance(error, exceptions.ConfigurationError):
            return f"The address {self.uri} cannot be used: {error}. Check --uri or NEO4J_URI."
        if not isinstance(error, exceptions.Neo4jError):
            if self.is_local:
                return (
                    f"The local {server_name} does not answer. Run the command again to restart it."
                )
            return (
                f"{server_name} cannot be reached ({_get_root_cause(error)}). Check that it is "
                "running, and the host, port and scheme in --uri or NEO4J_URI. "
                "With neither, kgdb runs its own."
            )
        code, message = error.code or "", (error.message or "").strip()
        if isinstance(error, exceptions.AuthError) or code.endswith("AuthenticationRateLimit"):
            if self._address.password is None:
                return f"{server_name} needs a password. Set NEO4J_USERNAME and NEO4J_PASSWORD."
            return (
                f"{server_name} refused the password of user {self._address.username!r}. "
                "Check NEO4J_USERNAME and NEO4J_PASSWORD."
            )
        if code.endswith("DatabaseNotFound"):
            return (
                f"{server_name} has no database {self._address.database!r}. Check NEO4J_DATABASE."
            )
        if is_write_refusal(error):
            return (
                f"{server_name} is read-only, or does not let this user do that: {message}\n"
                "Use a database and a user that allow it."
            )
        if self.is_local and code.endswith(STORAGE_CODES):
            return (
                f"The local {server_name} cannot store data: {message}\nIf the disk that holds "
                f"{LocalServer().directory} is full, make room. Then run the command again."
            )
        if code.endswith(MEMORY_CODES):
            return (
                f"{server_name} has too little memory for the transaction: {message}\n"
                "Raise the limit that it names, or retry when the server is less busy."
            )
        if code.endswith("ParameterMissing"):
            return f"{message}. Give each with --param NAME=VALUE."
        if ".Statement." in code:
            return f"{server_name} cannot run the Cypher: {message}"
        return f"{server_name} refused the request ({code}): {message}"


def is_write_refusal(error: BaseException | None) -> TypeGuard[exceptions.Neo4jError]:
    """Return whether `error` reports a read-only database or a missing privilege."""
    return any(part in get_error_code(error) for part in READ_ONLY_CODES)


def _run_in_thread[T](callback: Callable[[], T]) -> Future[T]:
    """Run `callback` on a daemon thread.

    This keeps `KeyboardInterrupt` out of the driver, which would wait for the server's response.
    Unlike an executor's thread, a daemon thread does not delay process exit.
    """
    future: Future[T] = Future()

    def run_callback() -> None:
        """Store the result or the exception of `callback` in `future`."""
        try:
            future.set_result(callback())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_callback, daemon=True).start()
    return future


def _get_root_cause(error: BaseException) -> str:
    """Return the first line of the message of the innermost cause of `error`."""
    while cause := error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__:
        error = cause
    return str(getattr(error, "strerror", None) or error).partition("\n")[0]
