"""Tensor queries on the known triples, answered on the training device."""

from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kgdb.graph.triple_index import TripleIndex
from kgdb.kernels.cpu.binary_search import narrow_ranges
from kgdb.kernels.cpu.selection import mark_known_answers

ROWS_PER_CHUNK = 2**16


class AnswerLookup(Protocol):
    """Looks up the known answers of queries that are given as tensors."""

    def get_ranges(self, anchors: Tensor, directed_relation_ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the start and stop of each query's answers in the sorted array of all answers."""

    def contains(self, anchors: Tensor, directed_relation_ids: Tensor, answers: Tensor) -> Tensor:
        """Return whether each (anchor, directed relation id, answer) is a known triple."""

    def mark_known_answers(
        self, out: Tensor, ranges: tuple[Tensor, Tensor], columns: Tensor, value: float
    ) -> None:
        """Set `out[i, j]` to `value` where entity `columns[j]` is a known answer of query i.

        Args:
            out: Shape (queries, n), modified in place.
            ranges: The result of `get_ranges` for the queries.
            columns: Distinct entity ids, shape (n,).
            value: The value to write.
        """

    def mark_targets(self, out: Tensor, answers: Tensor, columns: Tensor, value: float) -> None:
        """Set `out[i, j]` to `value` where `columns[j]` equals `answers[i]`."""


def create_answer_lookup(known_triples: TripleIndex, target_device: torch.device) -> AnswerLookup:
    """Create the implementation of `AnswerLookup` that suits `target_device`."""
    if target_device.type == "cpu":
        return CpuAnswerLookup(known_triples)
    return DeviceAnswerLookup(known_triples, target_device)


class CpuAnswerLookup:
    """An `AnswerLookup` that runs CPU kernels on the arrays of the triple index."""

    def __init__(self, known_triples: TripleIndex) -> None:
        self._known_triples = known_triples
        self._column_by_entity = np.full(known_triples.entity_count, -1, np.int32)

    def get_ranges(self, anchors: Tensor, directed_relation_ids: Tensor) -> tuple[Tensor, Tensor]:
        anchor_offsets = torch.from_numpy(self._known_triples.anchor_offsets)
        starts, stops = anchor_offsets.take(anchors), anchor_offsets[1:].take(anchors)
        narrow_ranges(
            self._directed_relation_ids,
            directed_relation_ids.long().numpy(),
            starts.numpy(),
            stops.numpy(),
        )
        return starts, stops

    def contains(self, anchors: Tensor, directed_relation_ids: Tensor, answers: Tensor) -> Tensor:
        starts, stops = self.get_ranges(anchors, directed_relation_ids)
        narrow_ranges(
            self._known_triples.answers, answers.long().numpy(), starts.numpy(), stops.numpy()
        )
        return starts < stops

    def mark_known_answers(
        self, out: Tensor, ranges: tuple[Tensor, Tensor], columns: Tensor, value: float
    ) -> None:
        starts = ranges[0].numpy()
        stops = ranges[1].numpy()
        known_answers = self._known_triples.answers
        mark_known_answers(
            self._column_by_entity,
            columns.long().numpy(),
            starts,
            stops,
            known_answers,
            value,
            out.numpy(),
        )

    def mark_targets(self, out: Tensor, answers: Tensor, columns: Tensor, value: float) -> None:
        starts, targets = np.arange(len(out)), answers.numpy().astype(np.int32)
        mark_known_answers(
            self._column_by_entity,
            columns.long().numpy(),
            starts,
            starts + 1,
            targets,
            value,
            out.numpy(),
        )

    @cached_property
    def _directed_relation_ids(self) -> NDArray[np.int32]:
        """The directed relation id of each entry in the array of all answers."""
        directed_relation_ids = np.empty_like(self._known_triples.answers)
        for start in range(0, len(directed_relation_ids), ROWS_PER_CHUNK):
            stop = min(start + ROWS_PER_CHUNK, len(directed_relation_ids))
            directed_relation_ids[start:stop] = self._known_triples.take_directed_triples(
                np.arange(start, stop)
            )[:, 1]
        return directed_relation_ids


class DeviceAnswerLookup:
    """An `AnswerLookup` by binary search in torch, whose shapes do not depend on the data."""

    def __init__(self, known_triples: TripleIndex, target_device: torch.device) -> None:
        self._entity_count = known_triples.entity_count
        self._directed_relation_count = 2 * known_triples.relation_count
        anchors, directed_relation_ids, answers = (
            torch.from_numpy(known_triples.get_directed_triples()).to(target_device).unbind(1)
        )
        self._keys = self._get_base_keys(anchors, directed_relation_ids) + answers

    def get_ranges(self, anchors: Tensor, directed_relation_ids: Tensor) -> tuple[Tensor, Tensor]:
        base_keys = self._get_base_keys(anchors, directed_relation_ids)
        starts = torch.searchsorted(self._keys, base_keys)
        return starts, torch.searchsorted(self._keys, base_keys + self._entity_count)

    def contains(self, anchors: Tensor, directed_relation_ids: Tensor, answers: Tensor) -> Tensor:
        return self._contains_keys(self._get_base_keys(anchors, directed_relation_ids) + answers)

    def mark_known_answers(
        self, out: Tensor, ranges: tuple[Tensor, Tensor], columns: Tensor, value: float
    ) -> None:
        starts, stops = ranges
        base_keys = self._get_keys(starts) // self._entity_count * self._entity_count
        out.masked_fill_(
            self._contains_keys(base_keys[:, None] + columns) & (starts < stops)[:, None], value
        )

    def mark_targets(self, out: Tensor, answers: Tensor, columns: Tensor, value: float) -> None:
        out.masked_fill_(answers[:, None] == columns, value)

    def _get_base_keys(self, anchors: Tensor, directed_relation_ids: Tensor) -> Tensor:
        """Return each query's int64 key for answer 0.

        Adding an answer id gives the triple's key.
        """
        query_keys = anchors.long() * self._directed_relation_count + directed_relation_ids
        return query_keys * self._entity_count

    def _get_keys(self, indices: Tensor) -> Tensor:
        """Return the sorted triple keys at `indices`, which are clamped to the last key."""
        return self._keys[indices.clamp(max=len(self._keys) - 1)]

    def _contains_keys(self, keys: Tensor) -> Tensor:
        """Return, for each of `keys`, whether it encodes a known triple."""
        return self._get_keys(torch.searchsorted(self._keys, keys)) == keys
