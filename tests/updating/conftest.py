import pytest

import kgdb
from tests.toy_data import make_town_triples


@pytest.fixture(scope="package")
def trained_pipeline():
    """The default pipeline, on a generated split."""
    return kgdb.train(make_town_triples(240), epochs=12, dim=32).trained_model


@pytest.fixture
def model(trained_pipeline):
    return kgdb.Predictor(trained_pipeline)
