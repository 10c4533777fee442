"""The whole suite runs on two workers of one thread each. A selection runs in one process.

One worker runs all tests of a Neo4j version, since a server is several times slower until its JIT
compiler has warmed up. The other tests are distributed by file.

Without `--thorough`, the whole suite skips the tests marked `thorough`, and those on the older
Neo4j. A selection by path or keyword skips neither.
"""

import os
import signal

import pytest

from .neo4j_fixtures import DEFAULT_VERSION, VERSIONS, uses_shared_schema

WORKER_COUNT = 2
THREAD_VARIABLES = [f"{library}_NUM_THREADS" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")]
MARKERS = [
    "thorough: skipped in the whole suite without --thorough",
    "restarts_server: runs after the other tests of its Neo4j server",
    "shared_schema(enabled=True): keeps Neo4j's query cache; see neo4j_fixtures.py",
]


def mark_thorough(*values, **options):
    """Return a parameter set that the whole suite skips without `--thorough`."""
    return pytest.param(*values, marks=pytest.mark.thorough, **options)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="Include the slowest tests")


def pytest_xdist_auto_num_workers(config):
    is_whole_suite = config.args_source == config.ArgsSource.TESTPATHS and not config.option.keyword
    return WORKER_COUNT if is_whole_suite else 0


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    # A shell starts background jobs with SIGINT ignored, and some tests send it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.option.numprocesses and not hasattr(config, "workerinput"):
        # Workers inherit these. Each also has its own KGDB_HOME, and so its own servers and ports.
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))


def get_server_version(item):
    """Return the version of the shared Neo4j server that `item` uses, or None."""
    if "each_server" in item.fixturenames:
        return item.callspec.params["each_server"]
    return DEFAULT_VERSION if "local_servers" in item.fixturenames else None


def get_skip_reason(item):
    if item.get_closest_marker("thorough"):
        return f"needs --thorough: {item.originalname}"
    version = get_server_version(item)
    if version in VERSIONS[1:]:
        return f"needs --thorough: the repeat on Neo4j {version}"
    return None


def get_sort_key(item):
    """Order the longest groups first, since each group goes to the next free worker."""
    group_index = (*VERSIONS, None).index(get_server_version(item))
    restarts_server = item.get_closest_marker("restarts_server") is not None
    return group_index, restarts_server, uses_shared_schema(item), item.path


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        for item in items:
            if not config.option.thorough and (reason := get_skip_reason(item)):
                item.add_marker(pytest.mark.skip(reason))
            item.add_marker(pytest.mark.xdist_group(get_server_version(item) or item.location[0]))
        items.sort(key=get_sort_key)
