"""Writes survive a server's memory limit and an interrupted connection."""

import socket
import threading
from contextlib import suppress
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from kgdb import db
from kgdb.db import retry
from kgdb.db.server import launch
from kgdb.errors import DatabaseError
from kgdb.utils import progress
from tests.db.helpers import (
    assert_same_graph,
    make_graph_from_rows,
    make_publication,
    make_random_graph,
    query_scalar,
)


class TcpProxy:
    """A TCP proxy to a test server, which can drop its connections and refuse new ones."""

    def __init__(self, address):
        self.server_address = (address.hostname, address.port)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.uri = f"bolt://127.0.0.1:{self.listener.getsockname()[1]}"
        self.sockets = []
        self.pending_refusal_count = 0
        # The index of the COMMIT message after which the connections are dropped.
        self.commit_index, self.commit_indices = None, count()
        threading.Thread(target=self.accept_clients, daemon=True).start()

    def accept_clients(self):
        with suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                if self.pending_refusal_count:
                    self.pending_refusal_count -= 1
                    client.close()
                    continue
                server = socket.create_connection(self.server_address)
                self.sockets += [client, server]
                for pair in ((client, server), (server, client)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.forward_bytes, args=pair, daemon=True).start()

    def forward_bytes(self, source, destination):
        with suppress(OSError), source:
            while data := source.recv(65536):
                is_commit = data == b"\x00\x02\xb0\x12\x00\x00"
                is_last = is_commit and next(self.commit_indices) == self.commit_index
                if is_last:
                    source.shutdown(socket.SHUT_WR)
                destination.sendall(data)
                if is_last:
                    self.drop_connections(refusal_count=2)

    def drop_connections(self, refusal_count):
        self.pending_refusal_count = refusal_count
        for connection in list(self.sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def proxied_database(local_database, monkeypatch):
    monkeypatch.setattr(retry, "INITIAL_DELAY_SECONDS", 0.001)
    monkeypatch.setattr(retry, "RECONNECT_TIMEOUT_SECONDS", 0)
    address = db.LocalServer().start()
    proxy = TcpProxy(address)
    with proxy.listener, db.Database(replace(address, uri=proxy.uri, is_local=False)) as database:
        yield proxy, database
    proxy.drop_connections(refusal_count=0)


def test_read_retries_until_the_failover_timeout(proxied_database, monkeypatch):
    proxy, database = proxied_database
    proxy.drop_connections(refusal_count=8)
    assert database.read("RETURN 1 AS one") == [{"one": 1}]
    monkeypatch.setattr(retry, "FAILOVER_TIMEOUT_SECONDS", 0)
    proxy.drop_connections(refusal_count=8)
    with pytest.raises(DatabaseError, match="cannot be reached"):
        database.read("RETURN 1")


def test_connect_and_service_requests_do_not_wait_for_a_failover(proxied_database):
    proxy, database = proxied_database
    database.write("CREATE (:KgdbModel {name: 'm', generation: 1})")
    published = db.PublishedGraph(database)
    requests = [
        lambda: db.connect(proxy.uri),
        lambda: published.similar("e1"),
        lambda: published.accept("e1", "edge", "e5"),
        published.links,
    ]
    for send_request in requests:
        proxy.drop_connections(refusal_count=8)
        with pytest.raises(DatabaseError, match="cannot be reached"):
            send_request()


def test_load_and_publish_restart_without_duplicates(proxied_database, monkeypatch):
    proxy, database = proxied_database
    graph, write, interrupted_queries = make_random_graph(), database.write, set()

    def write_with_failover(cypher, /, **parameters):
        is_target = any(key in parameters for key in ("groups", "links", "vectors"))
        if is_target and cypher not in interrupted_queries:
            interrupted_queries.add(cypher)
            if "vectors" in parameters:
                proxy.drop_connections(refusal_count=2)
            else:
                proxy.commit_index = next(proxy.commit_indices) + 1
        return write(cypher, **parameters)

    monkeypatch.setattr(database, "write", write_with_failover)
    events = []
    with progress.use_listener(events.append):
        db.load(database, graph)
        report = db.publish(database, make_publication(graph))
    assert sum("being restarted" in getattr(event, "text", "") for event in events) == 3
    assert_same_graph(db.read(database), graph)
    assert (
        query_scalar(database, "RETURN COUNT { ()-[{kgdb: true}]->() }") == len(graph.triples) + 5
    )
    assert (report.vectors, db.list_published_models(database)[0].state) == (
        len(graph.entities),
        "ready",
    )


@pytest.mark.thorough
def test_writes_fit_a_transaction_memory_limit(tmp_path, monkeypatch):
    monkeypatch.setitem(launch.PRIVACY_SETTINGS, "dbms.memory.transaction.total.max", "16m")
    monkeypatch.setattr(retry, "INITIAL_DELAY_SECONDS", 0.001)
    server = db.LocalServer(home=tmp_path)
    # One head has every triple, so no batch of heads bounds their removal.
    rows = [f"hub r{relation} e{index}" for relation in range(40) for index in range(1000)]
    graph = make_graph_from_rows(*rows)
    # Too wide for a vector index, which would take most of the time.
    old = make_publication(graph, dimensions=4100)
    vectors = old.vectors.copy()
    vectors[1:] += 1
    try:
        with db.Database(server.start()) as database:
            assert db.load(database, graph).written == len(rows)
            db.publish(database, old)
            new = replace(old, vectors=vectors)
            assert db.preview_publish(database, new).vectors_unchanged == 1
            assert db.publish(database, new).vectors_unchanged == 0
            assert db.list_published_models(database)[0].state == "ready"
            stored = {
                row["id"]: row["vector"] for row in db.query(database, "vectors", {"limit": 50})
            }
            indices = [graph.entities.index(id) for id in stored]
            np.testing.assert_array_equal(list(stored.values()), vectors[indices])
            assert db.unload(database, graph.name).facts == len(rows)
    finally:
        server.stop()
