"""Loads the model, runs it on a single thread, and reloads it when its files change."""

import asyncio
import gc
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from kgdb.api import predictor
from kgdb.errors import InputError
from kgdb.evaluation.summaries import describe_backtest, describe_link_prediction
from kgdb.serialization import model_directories
from kgdb.service.embedding_map import build_embedding_map
from kgdb.service.metrics import ServiceMetrics
from kgdb.service.schemas import Point, Quality
from kgdb.utils import progress

T = TypeVar("T")

POLL_INTERVAL_SECONDS = 0.5
# Evaluation blocks other requests, once per snapshot.
EVALUATION_SAMPLE_SIZE = 1000
# The maximum queries per node, and a directed relation's minimum frequency among similar nodes.
MAX_NODE_QUERIES, MIN_RELATION_FREQUENCY = 24, 0.1


class ModelSnapshot:
    """One loaded version of the saved model, with cached derived results."""

    def __init__(self, directory: Path) -> None:
        # Read first, so that a save during loading is detected by the next poll.
        self.fingerprint = _read_fingerprint(directory)
        self.model = predictor.open(directory)
        self.checksum: str = json.loads((directory / model_directories.MANIFEST_NAME).read_bytes())[
            "checksum"
        ]
        self.graph = self.model.graph
        self.entities, self.relations = self.graph.entity_names, self.graph.relation_names
        head, relation, tail = self.graph.triples[0]
        entities = self.graph.entities
        self.first_triple = entities[head], self.graph.relations[relation], entities[tail]
        if rule_set := self.model.trained_model.serving_scorer.rule_set:
            _ = rule_set.constant_rules.index
        # Warm-up: builds the indexes, loads the kernels and verifies that the model runs.
        self.model.predict_many(self.build_node_queries(entities[head]))

    def build_node_queries(self, node: str) -> list[dict[str, str]]:
        """Return queries for the directed relations that `node` or similar nodes have."""
        known_triples, roles = (
            self.model.link_scorer.all_triples,
            self.model.link_scorer.shared.roles,
        )
        anchor = self.graph.entity_names.resolve_name(node)
        target_relation = self.model.trained_model.holdout.relation
        directed_relation_ids = known_triples.get_directed_relation_ids(target_relation)
        frequencies = roles.compute_mean_affinities(anchor)[directed_relation_ids]
        frequencies += (
            known_triples.count_answers(
                np.full(len(directed_relation_ids), anchor), directed_relation_ids
            )
            > 0
        ) * MIN_RELATION_FREQUENCY
        order = np.argsort(-frequencies, kind="stable")[:MAX_NODE_QUERIES]
        selected_ids = directed_relation_ids[order[frequencies[order] >= MIN_RELATION_FREQUENCY]]
        # Both directions of a symmetric relation or an inverse pair have the same answers.
        selected_roles = self.model.trained_model.holdout.reverse_partners.roles[selected_ids]
        selected_ids = selected_ids[np.sort(np.unique(selected_roles, return_index=True)[1])]
        return [
            {"tail" if is_tail else "head": node, "relation": self.graph.relations[relation]}
            for is_tail, relation in zip(
                *np.divmod(selected_ids, known_triples.relation_count), strict=True
            )
        ]

    @cached_property
    def quality(self) -> Quality:
        """The evaluation report on a sample of the held-out triples."""
        report = self.model.evaluate(sample=EVALUATION_SAMPLE_SIZE)
        return {
            "text": describe_link_prediction(report),
            "backtest_text": describe_backtest(report["backtest"]),
            "metrics": report,
        }

    @cached_property
    def points(self) -> list[Point]:
        """The t-SNE map of the entity embeddings."""
        return build_embedding_map(
            self.graph, self.model.link_scorer.all_triples, self.model.vectors
        )


class ModelHost:
    """Owns the `current` snapshot and the only thread that may run the model."""

    def __init__(self, directory: Path, metrics: ServiceMetrics) -> None:
        self._directory, self._metrics = directory, metrics
        # The kernels must not be entered from two threads at once.
        self._executor = ThreadPoolExecutor(1, "kgdb-model")
        self.current = self._executor.submit(ModelSnapshot, directory).result()

    async def run(self, function: Callable[[], T]) -> T:
        """Return `function()`, run on the model thread."""
        return await asyncio.get_running_loop().run_in_executor(self._executor, function)

    async def watch(self) -> None:
        """Poll the model's files and reload on a change. Requests queue during a reload."""
        attempted_fingerprint = self.current.fingerprint
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            fingerprint = _read_fingerprint(self._directory)
            if fingerprint in (attempted_fingerprint, self.current.fingerprint):
                continue
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            # A directory that is still changing is being saved or copied.
            if fingerprint == _read_fingerprint(self._directory):
                attempted_fingerprint = fingerprint
                await self._reload_model()

    def close(self) -> None:
        """Stop the model thread and cancel its queued calls."""
        self._executor.shutdown(cancel_futures=True)

    async def _reload_model(self) -> None:
        """Replace `current` with the model on disk. On failure, keep it and emit a note."""
        try:
            self.current = await self.run(self._load_updated_snapshot)
        except Exception as error:
            self._metrics.model_reloads.labels("refused").inc()
            progress.note(f"The reload failed, so the previous model is still served. {error}")
        else:
            self._metrics.model_reloads.labels("taken").inc()
            progress.note(f"Now serving the updated model in {self._directory}.")
        # A busy service seldom collects cycles, and those may hold a whole model.
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
        gc.collect()

    def _load_updated_snapshot(self) -> ModelSnapshot:
        """Load the model from disk, or raise `InputError` if it belongs to another graph."""
        snapshot = ModelSnapshot(self._directory)
        if snapshot.graph.name != self.current.graph.name:
            raise InputError(
                f"The model in {self._directory} now belongs to the graph {snapshot.graph.name!r}, "
                f"not to {self.current.graph.name!r}. To serve it, restart the service."
            )
        return snapshot


def _read_fingerprint(directory: Path) -> list[tuple[str, int, int]]:
    """Return the name, size and modification time of each of the model's files."""
    try:
        return sorted(
            (path.name, (file_status := path.stat()).st_size, file_status.st_mtime_ns)
            for path in directory.iterdir()
            if path.name == model_directories.MANIFEST_NAME
            or model_directories.MODEL_FILE_PATTERN.fullmatch(path.name)
        )
    except OSError:
        return []
