"""Sharded training matches a single process. Helpers without `worker_pool` run in the workers."""

import contextlib
import io
import json
import os
import signal
from dataclasses import replace
from functools import partial
from itertools import count
from unittest.mock import patch

import numpy as np
import pytest
import torch

import kgdb
from kgdb import distributed
from kgdb.cli import app
from kgdb.config import SourceOptions, TrainingConfig
from kgdb.distributed import launch, ranking, reading
from kgdb.distributed.compatibility import check_shardable
from kgdb.distributed.embedding import ShardedOptimizer
from kgdb.distributed.process_group import ProcessGroup, WorkerLostError
from kgdb.distributed.sampling import ShardedBatchSource
from kgdb.distributed.scorer import ShardedScorer
from kgdb.distributed.strategy import ShardedStrategy
from kgdb.errors import InputError, TrainingError
from kgdb.graph.holdout import Holdout
from kgdb.graph.triple_index import add_inverse_triples
from kgdb.inference.calibration.answer_shares import AnswerShares
from kgdb.inference.calibration.link_evidence import EvidenceExtractor
from kgdb.inference.calibration.trees import BoostedTrees
from kgdb.inference.ensemble_scorer import EnsembleScorer
from kgdb.inference.structure.graph_evidence import GraphEvidence
from kgdb.models import MODELS
from kgdb.models.mlp import MLP
from kgdb.pipeline.loading import load_graph
from kgdb.scoring import ranking as plain_ranking
from kgdb.serialization.checkpoints import DirectoryCheckpointer
from kgdb.training import run_context
from kgdb.training.answer_lookup import create_answer_lookup
from kgdb.training.optimizers import RowOptimizer, SparseOptimizer
from kgdb.training.plan import TrainingPlan
from kgdb.training.step import TrainingStep
from kgdb.utils import progress
from tests.toy_data import CPU, make_town_triples

from .conftest import EXITED_SILENTLY, KILLED

FAST_SETTINGS = {"dim": 8, "epochs": 3, "negatives": 16, "batch": 64, "calibrate": False}


def write_tsv(path, triples):
    path.write_text("".join("\t".join(triple) + "\n" for triple in triples))
    return path


@pytest.fixture(scope="module")
def tsv_file(tmp_path_factory):
    return write_tsv(tmp_path_factory.mktemp("table") / "towns.tsv", make_town_triples(240))


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    """A source with splits, duplicates within and across them, negatives and unusual names."""
    source_directory = tmp_path_factory.mktemp("splits")
    triples = [*make_town_triples(60), ('="é", x', "knows", "000"), ("001", "knows", "001")]
    triples = [triples[index] for index in np.random.default_rng(0).permutation(len(triples))]
    write_tsv(source_directory / "train.txt", triples[55:] + triples[60:70])
    write_tsv(source_directory / "valid.txt", triples[30:60])
    write_tsv(source_directory / "test.txt", triples[:31])
    write_tsv(source_directory / "test_negatives.txt", [("stranger", "knows", "000")])
    write_tsv(source_directory / "entity2name.txt", [("town1", "Zürich"), ("059", 'The "last"')])
    write_tsv(
        source_directory / "attributes.tsv", [(f"town{n}", "size", str(n % 3)) for n in range(12)]
    )
    return source_directory


def train_sharded(source, model, out, settings):
    return distributed.train(source, model, out=out, **settings)


def run_cli(*arguments):
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        app([str(argument) for argument in arguments], standalone_mode=False)
    return out.getvalue(), err.getvalue()


def test_train_command_saves_ordinary_model_and_only_leader_prints(worker_pool, tsv_file, tmp_path):
    out = tmp_path / "model"
    arguments = "train", tsv_file, "--out", out, "--epochs", 4, "--dim", 16, "--json"
    (document, notes), other = worker_pool.run_job(run_cli, *arguments)
    assert other == ("", "")
    assert "complex, alone" in notes
    model, report = kgdb.open(out), json.loads(document)
    expected = model.evaluate()
    assert report["workers"] == 2
    assert report["metrics"] == {key: expected[key] for key in report["metrics"]}
    assert expected["beats_popularity"]
    assert model.trained_model.serving_scorer is not model.trained_model.evaluation_scorer
    assert model.predict(head="000", relation="knows")["probability"].null_count() == 0
    assert len(model.discover(5)) == 5
    assert [path.name for path in out.iterdir() if path.is_dir()] == []

    # The sharded split has the same guarantees as the single-process one.
    holdout, local_holdout = (
        model.trained_model.holdout,
        Holdout.from_graph(kgdb.load(tsv_file), 0, None),
    )
    assert holdout.train_index.degrees.all()
    assert np.bincount(holdout.graph.split) == pytest.approx(
        np.bincount(local_holdout.graph.split), abs=8
    )


def test_three_workers_save_same_graph_as_single_reader(worker_pool, source_directory, tmp_path):
    settings = FAST_SETTINGS | {"transe_start": 1, "epochs": 1, "batch": 256}
    outcome, *others = worker_pool.run_job(
        train_sharded, source_directory, "transh", tmp_path, settings, world_size=3
    )
    assert others == [None, None]
    model, graph = kgdb.open(tmp_path), kgdb.load(source_directory)
    for part in ("name", "origin", "entities", "relations", "entity_labels"):
        assert getattr(model.graph, part) == getattr(graph, part)
    assert np.array_equal(model.graph.triples, graph.triples)
    assert np.array_equal(model.graph.split, graph.split)
    assert np.array_equal(model.graph.negatives["test"], graph.negatives["test"])
    assert model.graph.attributes.equals(graph.attributes)
    assert outcome.metrics["mr"] == model.evaluate()["mr"]
    assert (
        outcome.settings
        == TrainingPlan.from_user_settings("transh", model.trained_model.holdout, settings).settings
    )


def read_local_shard(source):
    notes = []
    with launch.join_process_group() as group, progress.use_listener(notes.append):
        graph_shard = reading.read_shard(group, partial(load_graph, source, SourceOptions()))
    return (
        graph_shard.triples,
        len(graph_shard.local_names),
        any("read all" in str(note) for note in notes),
    )


@pytest.mark.parametrize("is_table", [True, False])
def test_each_triple_and_name_has_one_owner(worker_pool, tsv_file, is_table):
    graph, results = (
        kgdb.load(tsv_file),
        worker_pool.run_job(read_local_shard, tsv_file if is_table else make_town_triples(240)),
    )
    triples, names, has_read_all = zip(*results, strict=True)
    assert sorted(np.concatenate(triples).tolist()) == graph.triples.tolist()
    assert max(map(len, triples)) < 0.6 * len(graph.triples)
    assert sum(names) == len(graph.entities) > max(names) / 0.6
    assert has_read_all == (not is_table, False)


def create_sharded_and_complete(group, source, model, settings):
    """Return a sharded and a complete embedding with equal parameters, each with its holdout."""
    settings = FAST_SETTINGS | {"bfloat16": False, "init": 0.3} | settings
    strategy = ShardedStrategy(group)
    plan, sharded_holdout = strategy.prepare_run(
        source, TrainingConfig.from_settings(model, settings)
    )
    holdout = Holdout.from_graph(kgdb.load(source), 0, None)
    complete = TrainingPlan.from_resolved_settings(model, plan.settings).create_embedding(
        holdout.graph, CPU
    )
    shard = strategy.create_embedding(plan, sharded_holdout.graph, CPU)
    for name, table in complete.tables.items():
        expected_rows = table[group.rank :: group.world_size]
        shard.tables[name][: len(expected_rows)] = expected_rows
    return plan, (shard, sharded_holdout), (complete, holdout)


def compare_ranks(source, model, settings):
    with launch.join_process_group() as group, patch.object(ranking, "ANSWERS_PER_CHUNK", 1500):
        _, (shard, sharded_holdout), (complete, holdout) = create_sharded_and_complete(
            group, source, model, settings
        )
        # Quarters multiply and add exactly, and give many ties.
        for table in (*shard.tables.values(), *complete.tables.values()):
            table.mul_(4).round_().div_(4)
        queries = add_inverse_triples(holdout.graph.triples, complete.relation_count)
        expected_ranks = plain_ranking.compute_ranks(complete, queries, holdout.full_index)
        for actual, expected in zip(
            ranking.compute_sharded_ranks(shard, queries, sharded_holdout.full_index),
            expected_ranks,
            strict=True,
        ):
            assert np.array_equal(actual.higher_counts, expected.higher_counts)
            assert np.array_equal(actual.tied_counts, expected.tied_counts)
        sampled_queries = queries[::7, 0], queries[::7, 1]
        ids, scores = ranking.find_sharded_top_k(
            shard, *sampled_queries, sharded_holdout.known_index, 40
        )
        assert np.array_equal(
            scores,
            plain_ranking.predict_top_k(complete, *sampled_queries, holdout.known_index, 40)[1],
        )
        assert np.array_equal(complete.score(*sampled_queries, ids[:, 3]), scores[:, 3])
        links = holdout.graph.triples[::5]
        actual, expected = (
            EvidenceExtractor(
                scorer, GraphEvidence(data, hides_held_out=True), BoostedTrees(), AnswerShares()
            ).compute_evidence(links, is_held_out=True)
            for scorer, data in (
                (ShardedScorer((shard,)), sharded_holdout),
                (EnsembleScorer((complete,)), holdout),
            )
        )
        # The other features are estimated from a worker's own entities, or depend on ties.
        assert np.array_equal(actual.answers.top_scores, expected.answers.top_scores)
        assert np.array_equal(actual.answers.scores, expected.answers.scores)
        assert np.allclose(actual.answers.answer_counts, expected.answers.answer_counts)
        assert np.array_equal(*(e.get_feature("other_edge_count") for e in (actual, expected)))
        return int(expected_ranks[1].tied_counts.sum()), len(
            shard.tables["entity"]
        ) / complete.entity_count


@pytest.mark.parametrize(("model", "world_size"), [("complex", 2), ("transe", 3), ("rescal", 2)])
def test_ranks_top_k_and_features_match_single_process(
    worker_pool, source_directory, model, world_size
):
    settings = {"reciprocal": model != "transe"}
    for ties, row_fraction in worker_pool.run_job(
        compare_ranks, source_directory, model, settings, world_size=world_size
    ):
        assert ties > 100
        assert row_fraction < 1 / world_size + 0.05


class GradientAccumulator(RowOptimizer):
    """Accumulates the gradients of several batches into one step of the ordinary optimizer."""

    def __init__(self):
        self.calls = {"entity": [], "relation": []}

    def apply_gradients(self, kind, *call):
        self.calls[kind].append(call)

    def finish_step(self):
        pass

    def apply_step(self, optimizer):
        for kind, calls in self.calls.items():
            ids, uses, gradients = zip(*calls, strict=True)
            joined = {name: torch.cat([item[name] for item in gradients]) for name in gradients[0]}
            optimizer.apply_gradients(kind, torch.cat(ids), torch.cat(uses), joined)
        optimizer.finish_step()


def compare_steps(source, model, settings):
    with launch.join_process_group() as group:
        plan, (shard, sharded_holdout), (complete, holdout) = create_sharded_and_complete(
            group, source, model, settings
        )
        recipe, known = plan.hyperparameters, create_answer_lookup(holdout.train_index, CPU)
        batches = list(
            ShardedBatchSource(shard, sharded_holdout.train_index, recipe, 0).iterate_batches(0, 0)
        )
        stepper, optimizer = (
            TrainingStep(shard, recipe, ShardedOptimizer(shard, SparseOptimizer(shard, recipe))),
            SparseOptimizer(complete, recipe),
        )
        start = {name: tensor.clone() for name, tensor in complete.state_dict().items()}
        for batch in batches[:3]:
            stepper.step(batch)
            accumulator, all_batches = GradientAccumulator(), [None] * group.world_size
            torch.distributed.all_gather_object(all_batches, replace(batch, answer_lookup=None))
            for item in all_batches:
                ranges = item.answer_ranges and known.get_ranges(
                    item.anchors.ravel(), item.directed_relation_ids.ravel()
                )
                TrainingStep(complete, recipe, accumulator).step(
                    replace(item, answer_lookup=known, answer_ranges=ranges)
                )
            accumulator.apply_step(optimizer)
        for name, tensor in complete.state_dict().items():
            assert not torch.equal(tensor, start[name])
            expected_rows = (
                tensor[group.rank :: group.world_size] if name in complete.tables else tensor
            )
            torch.testing.assert_close(
                shard.state_dict()[name][: len(expected_rows)], expected_rows, atol=2e-4, rtol=1e-3
            )
        sampled_queries = [
            torch.stack([b.anchors, b.directed_relation_ids, b.answers], -1)[b.weights > 0]
            for b in batches
        ]
        return torch.cat(sampled_queries).tolist(), [batch.size for batch in batches]


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("complex", {"relation_loss": 0.5}),
        ("transe", {"reciprocal": False, "shared": False, "entity_norm": "unit"}),
        ("transr", {"reciprocal": False, "optimiser": "sgd"}),
        ("mlp", {"optimiser": "adam"}),
    ],
)
def test_sharded_step_matches_single_process_on_combined_batch(
    worker_pool, source_directory, model, settings
):
    (first, sizes), (second, same) = worker_pool.run_job(
        compare_steps, source_directory, model, settings
    )
    graph = kgdb.load(source_directory)
    queries = add_inverse_triples(graph.get_triples("train"), len(graph.relations))
    assert sorted(first + second) == sorted(queries.tolist())
    assert sizes == same
    assert sum(sizes) == len(queries)


def count_sampled_relations(source):
    with launch.join_process_group() as group:
        plan, (shard, sharded_holdout), _ = create_sharded_and_complete(
            group, source, "transe", {"sampling": "bern"}
        )
        sampler = ShardedBatchSource(shard, sharded_holdout.train_index, plan.hyperparameters, 0)
        batches = [batch for epoch in range(20) for batch in sampler.iterate_batches(epoch, 0)]
        return (
            torch.cat([batch.directed_relation_ids.ravel() for batch in batches]).bincount().numpy()
            / 20
        )


def test_bern_sampling_matches_single_process_frequencies(worker_pool, source_directory):
    known = Holdout.from_graph(kgdb.load(source_directory), 0, None).train_index
    anchors = np.bincount(known.distinct_queries[:, 1]).reshape(2, -1)
    expected = np.bincount(known.get_directed_triples()[:, 1]) * (anchors / anchors.sum(0)).ravel()
    assert sum(worker_pool.run_job(count_sampled_relations, source_directory)) == pytest.approx(
        expected, abs=4
    )


def train_with_skewed_clock(source, out):
    """One worker's clock runs a hundred times as fast."""
    with patch.object(run_context, "time") as clock:
        seconds_per_tick = 0.1 if os.environ["RANK"] == "1" else 0.001
        clock.monotonic.side_effect = (seconds_per_tick * tick for tick in count())
        return train_sharded(source, "distmult", out, {"dim": 8, "time": 2, "batch": 64})


def test_workers_stop_together_when_any_passes_deadline(worker_pool, tsv_file, tmp_path):
    outcome, _ = worker_pool.run_job(train_with_skewed_clock, tsv_file, tmp_path)
    assert outcome.history.stopped_by == "time"
    assert kgdb.open(tmp_path).evaluate()["mr"] == outcome.metrics["mr"]


def train_with_fault(source, out, fault, resume=False):
    """Checkpoint every fourth step. `fault` is (signal, event, event count) for worker 1."""
    steps, proposal_count, is_faulty = [0], count(1), os.environ["RANK"] == "1"
    step, propose = TrainingStep.step, DirectoryCheckpointer._propose_index

    def count_step(*arguments):
        steps[0] += 1
        if is_faulty and fault and fault[1:] == ("step", steps[0]):
            signal.raise_signal(fault[0])
        return step(*arguments)

    def propose_then_fail(checkpoint, *arguments):
        propose(checkpoint, *arguments)
        if is_faulty and fault and fault[1:] == ("vote", next(proposal_count)):
            checkpoint._group.all_reduce_count(0)
            signal.raise_signal(fault[0])

    with (
        patch.object(TrainingStep, "step", count_step),
        patch.object(DirectoryCheckpointer, "_propose_index", propose_then_fail),
        patch.object(
            DirectoryCheckpointer, "is_write_due", lambda *_: steps[0] > 0 and steps[0] % 4 == 0
        ),
    ):
        train_sharded(source, "complex", out, FAST_SETTINGS | {"batch": 500, "resume": resume})
    return steps[0]


def get_table_checksums(directory):
    files = json.loads((directory / "manifest.json").read_text())["files"]
    return files["measured.safetensors"], files["served.safetensors"]


@pytest.fixture(scope="module")
def uninterrupted(worker_pool, tsv_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    return worker_pool.run_job(train_with_fault, tsv_file, out, None)[0], get_table_checksums(out)


@pytest.mark.parametrize(
    ("trigger", "kept_steps", "restarts"), [(("step", 11), 8, 0), (("vote", 5), 20, 1)]
)
def test_killed_worker_loses_only_steps_since_checkpoint(
    worker_pool, tsv_file, uninterrupted, tmp_path, trigger, kept_steps, restarts
):
    lost, killed = worker_pool.run_job(
        train_with_fault, tsv_file, tmp_path, (signal.SIGKILL, *trigger)
    )
    assert (type(lost), killed) == (WorkerLostError, KILLED)
    assert "--resume" in str(lost)
    steps, _ = worker_pool.run_job(
        train_with_fault, tsv_file, tmp_path, None, not restarts, restarts=restarts
    )
    assert (kept_steps + steps, get_table_checksums(tmp_path)) == uninterrupted


def test_interrupt_on_one_worker_keeps_model_and_checkpoint(
    worker_pool, tsv_file, uninterrupted, tmp_path
):
    results = worker_pool.run_job(train_with_fault, tsv_file, tmp_path, (signal.SIGINT, "step", 7))
    assert [type(result) for result in results] == [KeyboardInterrupt] * 2
    assert kgdb.open(tmp_path).trained_model.history.stopped_by == "interrupt"
    resuming = train_with_fault, tsv_file, tmp_path, None, True
    assert "workers 2, not 3" in get_reported_error(worker_pool.run_job(*resuming, world_size=3))
    part = tmp_path / ".checkpoint" / "worker-1"
    part.rename(tmp_path / ".checkpoint" / "elsewhere")
    assert "lacks the part of worker 1" in get_reported_error(worker_pool.run_job(*resuming))
    (tmp_path / ".checkpoint" / "elsewhere").rename(part)
    assert (7 + worker_pool.run_job(*resuming)[0], get_table_checksums(tmp_path)) == uninterrupted


def get_reported_error(results, kind=InputError):
    (error,) = [result for result in results if result != EXITED_SILENTLY]
    assert type(error) is kind
    return str(error)


def call_with_rank_arguments(function, *choices):
    return function(*choices[int(os.environ["RANK"])])


def test_error_on_any_worker_is_reported_once(worker_pool, tsv_file, tmp_path):
    out = tmp_path / "model"
    for line in (300, 301):
        broken = write_tsv(tmp_path / "broken.tsv", [*make_town_triples()[: line - 1], ("a", "b")])
        assert f"line {line}" in get_reported_error(
            worker_pool.run_job(train_sharded, broken, None, out, FAST_SETTINGS)
        )
    arguments, shorter = (
        (tsv_file, None, out, FAST_SETTINGS),
        write_tsv(tmp_path / "other.tsv", make_town_triples(120)),
    )
    assert "different files" in get_reported_error(
        worker_pool.run_job(
            call_with_rank_arguments, train_sharded, arguments, (shorter, *arguments[1:])
        )
    )
    other = (*arguments[:-1], FAST_SETTINGS | {"dim": 16})
    assert "different settings" in get_reported_error(
        worker_pool.run_job(call_with_rank_arguments, train_sharded, arguments, other)
    )
    diverging = FAST_SETTINGS | {"optimiser": "sgd", "lr": 1e9, "init": 1}
    assert "finite" in get_reported_error(
        worker_pool.run_job(train_sharded, tsv_file, None, out, diverging), TrainingError
    )
    assert "set it to 0" in get_reported_error(
        worker_pool.run_job(train_sharded, tsv_file, "conve", out, {"dim": 64})
    )
    assert not out.exists()


UNSHARDABLE_MODELS = {"capse", "ctransr", "inverse", "ptranse", "rgcn", "rules", "sacn"}
UNSHARDABLE_MODELS |= {"transa", "transc", "transg", "transm", "transparse"}


@pytest.mark.parametrize("model", MODELS)
def test_check_shardable_rejects_models_that_read_whole_tables(model):
    rejection = pytest.raises(InputError, match="which no worker has")
    with rejection if model in UNSHARDABLE_MODELS else contextlib.nullcontext():
        check_shardable(model, {})


def test_check_shardable_identifies_hooks_by_function_and_not_by_name(monkeypatch):
    def prepare(self, context, warm):
        pass

    prepare.__module__, prepare.__qualname__ = MLP.prepare.__module__, MLP.prepare.__qualname__
    monkeypatch.setitem(MODELS, "inherited", type("Inherited", (MLP,), {}))
    monkeypatch.setitem(MODELS, "overridden", type("Overridden", (MLP,), {"prepare": prepare}))
    check_shardable("inherited", {})
    with pytest.raises(InputError, match="overridden reads whole tables"):
        check_shardable("overridden", {})


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "1-n"},
        {"negatives": "0"},
        {"typed": "0.5"},
        {"encoder": "wgcn"},
        {"goal": "classification"},
    ],
)
def test_unsupported_settings_are_rejected_before_reading(settings):
    config = TrainingConfig.from_settings(None, settings)
    with pytest.raises(InputError, match="which no worker has"):
        ShardedStrategy(ProcessGroup(0, 2, 2)).prepare_run("no such file", config)


def test_distributed_train_outside_torchrun_raises(tmp_path):
    with pytest.raises(InputError, match=r"Call kgdb\.train"):
        distributed.train("world", out=tmp_path)
