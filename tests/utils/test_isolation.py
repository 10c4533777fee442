"""The worker processes of macOS and Windows, enabled on any platform."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import psutil
import pytest

from kgdb.inference.calibration.link_classifier import train_link_classifier
from kgdb.scoring.faiss_index import InvertedFileIndex
from kgdb.utils import isolation


@pytest.fixture
def workers(monkeypatch):
    monkeypatch.setattr(isolation, "USES_WORKER_PROCESSES", True)


def fit_and_search():
    random = np.random.default_rng(0)
    features = random.standard_normal((600, 28), np.float32)
    links = random.integers(50, size=(600, 3))
    calibrator = train_link_classifier(links, features, features[:, 0] > 0, np.ones(600), seed=0)
    index = isolation.create_isolated(InvertedFileIndex, features, np.arange(300), 4, False, 1)
    return calibrator.predict_log_odds(links, features), index.search(features[:9], 3, 4)


def test_workers_match_in_process_results_without_importing_libraries(monkeypatch):
    expected_odds, expected_rows = fit_and_search()
    monkeypatch.setattr(isolation, "USES_WORKER_PROCESSES", True)
    for library in ("lightgbm", "faiss"):
        monkeypatch.setitem(sys.modules, library, None)
    odds, rows = fit_and_search()
    np.testing.assert_array_equal(odds, expected_odds)
    np.testing.assert_array_equal(rows, expected_rows)
    assert odds.min() < 0 < odds.max()
    assert rows[:, 0].tolist() == list(range(9))


def test_worker_modules_do_not_import_torch(workers):
    code = (
        "import sys, lightgbm, faiss, kgdb.scoring.faiss_index, "
        "kgdb.inference.calibration.boosting\n"
        "print('output of a library'); assert not {'torch', 'numba'} & sys.modules.keys()"
    )
    assert isolation.call_isolated(exec, code) is None


def test_worker_errors_reach_the_caller(workers):
    numbers = isolation.create_isolated(list, (4, 5))
    with pytest.raises(ValueError, match="not in list"):
        numbers.index(6)
    assert numbers.index(5) == 1
    with pytest.raises(ChildProcessError, match="exited"):
        isolation.call_isolated(os._exit, 1)


def test_call_after_interrupt_receives_matching_reply(workers, monkeypatch):
    numbers = isolation.create_isolated(list, (4, 5))

    def interrupt(stream):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(isolation.pickle, "load", interrupt)
        with pytest.raises(KeyboardInterrupt):
            numbers.index(4)
    assert numbers.index(5) == 1


def test_worker_exits_with_its_proxy(workers):
    proxy = isolation.create_isolated(partial, os.getpid)
    process_id = proxy.__call__()
    assert process_id != os.getpid()
    del proxy
    assert not psutil.pid_exists(process_id)


def test_parallel_kernels_run_concurrently_without_openmp():
    script = """
from concurrent.futures import ThreadPoolExecutor
import numba, torch
from kgdb.utils import isolation
isolation.USES_WORKER_PROCESSES = True
from kgdb.scoring.comparators import PairwiseComparator
queries, candidates = torch.rand(1, 200, 64), torch.rand(1, 500, 64)
with ThreadPoolExecutor(4) as pool:
    for scores in pool.map(lambda _: PairwiseComparator()("l1", queries, candidates), range(40)):
        torch.testing.assert_close(scores.abs(), torch.cdist(queries, candidates, 1))
assert numba.threading_layer() != "omp"
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_lightgbm_worker_does_not_import_scikit_learn(workers):
    code = (
        "import sys; from kgdb.inference.calibration.boosting import FoldClassifiers\n"
        "FoldClassifiers([]); assert sys.modules.keys() & {'lightgbm', 'sklearn'} == {'lightgbm'}"
    )
    assert isolation.call_isolated(exec, code) is None
