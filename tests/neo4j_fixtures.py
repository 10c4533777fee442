"""Real Neo4j servers, one per version for each worker, and empty databases on them.

Any schema change empties Neo4j's query cache, and planning is most of a test's time. Tests marked
`shared_schema` therefore start with kgdb's constraints and lookup indexes, which are not dropped
between them, and publish no vector index. `shared_schema(False)` overrides a module's mark.
"""

import shutil

import pytest

from kgdb.db import Database, LocalServer, layout, rdf_layout, schema
from kgdb.db.cypher import quote_identifier, render_query
from kgdb.db.publishing import indexes
from kgdb.db.server import launch
from kgdb.db.server.local_server import DEFAULT_VERSION
from kgdb.utils import paths

VERSIONS = (DEFAULT_VERSION, "5.26.30")
SHARED_SCHEMA_NAMES = {
    *layout.KEY_CONSTRAINT_LABELS,
    layout.ENTITY_LOOKUP_INDEX,
    rdf_layout.RESOURCE_LOOKUP,
}

# Tests change the graph's statistics and the lengths of parameters too often to replan for them.
QUERY_CACHE_CONFIG = """\
dbms.cypher.min_replan_interval=1h
internal.cypher.use_parameter_size=false
"""


@pytest.fixture(scope="session")
def local_servers(private_home):
    """Unstarted servers by version. `connect()` and the CLI use the default version's."""
    servers = {version: LocalServer(version) for version in VERSIONS}
    render_config = launch.render_config
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            launch, "render_config", lambda *args: render_config(*args) + QUERY_CACHE_CONFIG
        )
        yield servers
    for server in servers.values():
        server.stop()


def open_empty_database(server, *, has_schema=False):
    """Start `server`, delete its data and the saved models, and return a connection.

    The schema is exactly `SHARED_SCHEMA_NAMES` if `has_schema`, and otherwise empty.
    """
    shutil.rmtree(paths.get_home_directory() / "models", ignore_errors=True)
    database = Database(server.start())
    database.write("MATCH (n) DETACH DELETE n")
    expected_names = SHARED_SCHEMA_NAMES if has_schema else set()
    rows = database.read("SHOW INDEXES YIELD name, type, owningConstraint WHERE type <> 'LOOKUP'")
    for row in rows:
        if row["name"] not in expected_names:
            kind = "CONSTRAINT" if row["owningConstraint"] else "INDEX"
            database.write(f"DROP {kind} {quote_identifier(row['name'])}")
    if expected_names - {row["name"] for row in rows}:
        schema.create_schema(database)
        database.write(render_query("create-resource-lookup", name=rdf_layout.RESOURCE_LOOKUP))
    return database


def uses_shared_schema(item):
    marker = item.get_closest_marker("shared_schema")
    return marker is not None and all(marker.args)


@pytest.fixture
def has_schema(request, monkeypatch):
    """Whether the test is marked `shared_schema`. If so, vector indexes are disabled."""
    if is_marked := uses_shared_schema(request.node):
        monkeypatch.setattr(indexes, "MAX_DIMENSIONS", 0)
    return is_marked


@pytest.fixture
def local_database(local_servers, has_schema):
    """An empty database on the default local server."""
    with open_empty_database(local_servers[DEFAULT_VERSION], has_schema=has_schema) as database:
        yield database


@pytest.fixture(scope="session", params=VERSIONS)
def each_server(request, local_servers):
    return local_servers[request.param]


@pytest.fixture
def database(each_server, has_schema):
    """An empty database. The test runs once on each supported version."""
    with open_empty_database(each_server, has_schema=has_schema) as database:
        yield database
