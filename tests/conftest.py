import os
from pathlib import Path

import pytest
from hypothesis import settings

from .neo4j_fixtures import database, each_server, has_schema, local_database, local_servers  # noqa: F401
from .parallel import (  # noqa: F401
    pytest_addoption,
    pytest_collection_modifyitems,
    pytest_configure,
    pytest_xdist_auto_num_workers,
)

settings.register_profile("kgdb", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("kgdb")

DATA_DIRECTORY = Path(os.environ.get("KGDB_DATA") or Path(__file__).parents[2] / "shared" / "data")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Isolate tests from the developer's models and databases."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KGDB_HOME", str(tmp_path_factory.mktemp("home")))
        # Without a heap limit, each server grows to gigabytes before it collects garbage.
        # Each starts faster without verifying the bytecode of the pinned jars.
        patch.setenv(
            "JAVA_TOOL_OPTIONS",
            "-Xmx768m -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote",
        )
        for name in [name for name in os.environ if name.startswith("NEO4J_")]:
            patch.delenv(name)
        yield


@pytest.fixture
def data(monkeypatch):
    """Return the dataset directory, and make loaders use it instead of downloading."""
    if not DATA_DIRECTORY.is_dir():
        pytest.skip("needs the benchmark sets: set KGDB_DATA")
    monkeypatch.setenv("KGDB_DATA", str(DATA_DIRECTORY))
    return DATA_DIRECTORY
