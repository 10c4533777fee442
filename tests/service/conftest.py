from dataclasses import replace

import pytest

import kgdb
from kgdb.db.server.local_server import DEFAULT_VERSION
from tests.neo4j_fixtures import open_empty_database
from tests.service.helpers import MARKUP, run_service, select_triple
from tests.toy_data import make_town_triples


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    """A default model of the towns graph, without every seventh `citizen_of` triple."""
    triples = [f for f in make_town_triples(240) if f[1] != "citizen_of" or int(f[0]) % 7]
    labels = {f"{person:03}": f"Person {person}" for person in range(240)} | {"007": MARKUP}
    graph = replace(kgdb.load(triples), name="towns", entity_labels=labels)
    model_directory = tmp_path_factory.mktemp("models") / "towns"
    kgdb.train(graph, epochs=8, dim=16).save(model_directory)
    return model_directory


@pytest.fixture(scope="session")
def model(model_directory):
    return kgdb.open(model_directory)


@pytest.fixture(scope="module")
def neo4j(local_servers):
    with open_empty_database(local_servers[DEFAULT_VERSION]) as database:
        yield database


@pytest.fixture(scope="module")
def client(model_directory, neo4j):
    """The model is not in the empty database, so the service begins by publishing it."""
    with run_service(model_directory, allows_review=True) as client:
        yield client


@pytest.fixture
def withdraw_reviews(client):
    """Withdraw the test's reviews at teardown."""
    yield
    for review in client.get("/reviews"):
        client.post("/withdraw", **select_triple(review))
