"""A distributed run replaces a saved model only if nothing is lost, or it is confirmed."""

import pytest

import kgdb
from kgdb.errors import InputError
from tests.toy_data import make_town_triples

from .conftest import EXITED_SILENTLY
from .test_workers import run_cli, train_sharded, write_tsv

SETTINGS = {"dim": 8, "epochs": 1, "calibrate": False}
TRIPLES = make_town_triples(120)


@pytest.mark.parametrize("loss", ["which has updates", "where the source has 300", "unreadable"])
def test_workers_refuse_an_unconfirmed_loss(worker_pool, tmp_path, loss):
    out, source = tmp_path / "model", write_tsv(tmp_path / "towns.tsv", TRIPLES)
    kgdb.train(source, "distmult", out=out, **SETTINGS)
    if loss == "which has updates":
        kgdb.update(out, [("new", "lives_in", "town1")])
    elif loss == "unreadable":
        next(out.glob("facts-*")).write_bytes(b"damaged")
    else:
        write_tsv(source, TRIPLES[:300])
    files = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    results = worker_pool.run_job(train_sharded, source, "distmult", out, SETTINGS)
    [error] = [result for result in results if result != EXITED_SILENTLY]
    assert isinstance(error, InputError)
    assert loss in str(error)
    assert "--yes" in str(error)
    assert files == {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_workers_replace_a_model_if_confirmed_or_little_is_lost(worker_pool, tmp_path):
    out, source = tmp_path / "model", write_tsv(tmp_path / "towns.tsv", TRIPLES)
    kgdb.train(source, "distmult", out=out, **SETTINGS)
    for count, flags in ((330, ["--yes"]), (300, [])):
        write_tsv(source, TRIPLES[:count])
        options = ["--model", "distmult", "--dim", 8, "--epochs", 1, *flags]
        worker_pool.run_job(run_cli, "train", source, "--out", out, *options)
        assert len(kgdb.open(out).graph.triples) == count
