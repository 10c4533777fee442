"""Service start-up: binds the port, loads the model and connects to the database."""

import os
import shlex
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import uvicorn

from kgdb import db
from kgdb.api.predictor import Predictor
from kgdb.db.address import LOOPBACK_HOST
from kgdb.errors import InputError
from kgdb.pipeline.publishing import check_name_is_free
from kgdb.serialization import model_directories
from kgdb.service.access import AccessPolicy
from kgdb.service.app import create_app
from kgdb.service.graph_client import DATABASE_TIMEOUT_SECONDS, AsyncGraphClient, require_node_ids
from kgdb.service.metrics import ServiceMetrics
from kgdb.service.model_host import ModelHost
from kgdb.utils import progress


@dataclass(frozen=True)
class HttpService:
    """A configured server whose port is already bound."""

    name: str
    url: str
    _server: uvicorn.Server
    _listener: socket.socket

    def run(self) -> None:
        """Serve until a signal or `stop`, then finish the requests in progress."""
        self._server.run([self._listener])

    def stop(self) -> None:
        """Request a graceful shutdown."""
        self._server.should_exit = True


@contextmanager
def open_service(
    model_directory: str | os.PathLike[str],
    access: AccessPolicy,
    *,
    port: int,
    uri: str | None = None,
    name: str | None = None,
) -> Iterator[HttpService]:
    """Yield a service that is ready to run, and release its resources on exit.

    Args:
        model_directory: The saved model.
        access: The bind address and the access rules.
        port: The TCP port; 0 selects a free one.
        uri: The Neo4j URI, or None for the default database.
        name: The model's name in the database, if it differs from the saved name.

    Raises:
        InputError: If the port cannot be bound, or an external database lacks the model.
        DatabaseError: If the database is unavailable or its nodes have no entity ids.
    """
    model_path, metrics = (
        model_directories.find_model_directory(model_directory).absolute(),
        ServiceMetrics(),
    )
    with ExitStack() as stack:
        listener = stack.enter_context(_open_listener(access.host, port))
        database = stack.enter_context(db.connect(uri))
        model_host = stack.enter_context(closing(ModelHost(model_path, metrics)))
        name = name or model_host.current.model.name
        _ensure_published(database, model_host.current.model, name, os.fspath(model_directory), uri)
        graph = db.PublishedGraph(database, name)
        require_node_ids(graph)
        graph_client = AsyncGraphClient(graph, metrics)
        config = uvicorn.Config(
            create_app(model_host, graph_client, access, metrics),
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=DATABASE_TIMEOUT_SECONDS,
        )
        yield HttpService(name, _format_url(listener), uvicorn.Server(config), listener)


def _open_listener(host: str, port: int) -> socket.socket:
    """Return a listening TCP socket with TCP_NODELAY, or raise `InputError` if binding fails."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {str(error.strerror).partition(' (')[0]}. "
            "Choose another with --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _format_url(listener: socket.socket) -> str:
    """Return the HTTP URL of `listener`, with loopback substituted for a wildcard address."""
    host, port, *_ = listener.getsockname()
    host = {"0.0.0.0": LOOPBACK_HOST, "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _ensure_published(
    database: db.Database, model: Predictor, name: str, model_directory: str, uri: str | None
) -> None:
    """Publish a missing model to the local database; for an external one, raise `InputError`."""
    if any(entry.name == name and entry.generation for entry in db.list_published_models(database)):
        # It may have been published onto a graph of another name, which --name permits.
        if name == model.name:
            check_name_is_free(database, name, model.graph.name)
        return
    if not database.is_local:
        options = ["--name", name] * (name != model.name) + (["--uri", uri] if uri else [])
        raise InputError(
            f"The {database} has no model {name!r}, and the service does not publish to it. First "
            f"run: {shlex.join(['kgdb', 'publish', model_directory, *options])}"
        )
    progress.note(f"The local database has no model {name!r}. Publishing it.")
    model.publish(uri, name=name)
