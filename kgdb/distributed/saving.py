"""Saves a sharded model in the ordinary format, by streaming it through the leader in chunks."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.distributed.embedding import ShardedEmbedding
from kgdb.distributed.graph_shard import GraphShard, sort_rows
from kgdb.graph.holdout import Holdout
from kgdb.inference.trained_model import TrainedModel
from kgdb.scoring.embedding import TableKind
from kgdb.serialization import storage
from kgdb.utils import progress

# Each array is sent in at least this many chunks, each of at most about this many bytes.
MIN_CHUNKS, CHUNK_BYTES = 16, 2**24
BYTES_PER_NAME = 100
# The safetensors name of each NumPy dtype.
SAFETENSORS_DTYPES = {"float32": "F32", "int64": "I64", "int32": "I32", "int8": "I8"}


class StreamedArray(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    # Empty on every worker but the leader. All must still consume them.
    chunks: Iterable[NDArray[Any]]


def save_sharded_model(model: TrainedModel, directory: Path) -> None:
    """Write the model to `directory` on the leader's machine. A collective call."""
    shard = model.holdout.source
    assert isinstance(shard, GraphShard)
    files = {
        "names.json": _stream_names_json(shard),
        "facts.safetensors": _stream_safetensors(_stream_triples(model.holdout)),
    }
    for name, embedding in storage.get_embeddings_by_file(model).items():
        assert isinstance(embedding, ShardedEmbedding)
        files[name] = _stream_safetensors(_stream_tables(embedding))
    with progress.task("Saving"):
        if shard.group.is_leader:
            storage.save_model(model, directory, files)
        for chunks in files.values():
            for _ in chunks:
                pass
        # A barrier: no worker deletes its checkpoint before the model is complete.
        shard.group.all_reduce_count(1)


def _count_chunks(byte_count: int) -> int:
    """Return the number of chunks in which to stream `byte_count` bytes, at least `MIN_CHUNKS`."""
    return max(MIN_CHUNKS, byte_count // CHUNK_BYTES)


def _wrap_array(array: NDArray[Any]) -> StreamedArray:
    """Wrap an in-memory `array` as a `StreamedArray` of one chunk."""
    return StreamedArray(array.shape, array.dtype, [array])


def _stream_safetensors(arrays: Mapping[str, StreamedArray]) -> Iterator[bytes]:
    """Stream a safetensors file, which its library cannot do. Wide dtypes first, for alignment."""
    names = sorted(arrays, key=lambda name: (-arrays[name].dtype.itemsize, name))
    header, end = {}, 0
    for name in names:
        shape, dtype, _ = arrays[name]
        offsets = [end, end := end + math.prod(shape) * dtype.itemsize]
        header[name] = {
            "dtype": SAFETENSORS_DTYPES[dtype.name],
            "shape": shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for name in names:
        yield from (chunk.tobytes() for chunk in arrays[name].chunks)


def _stream_tables(embedding: ShardedEmbedding) -> dict[str, StreamedArray]:
    """Return the embedding's state by name, with table rows fetched to the leader in chunks."""

    def stream_rows(
        kind: TableKind, name: str, count: int, chunk_count: int
    ) -> Iterator[NDArray[Any]]:
        for chunk in range(chunk_count):
            ids = np.arange(count * chunk // chunk_count, count * (chunk + 1) // chunk_count)
            requested_ids = ids if embedding.group.is_leader else ids[:0]
            yield embedding.fetch_rows(kind, requested_ids, [name])[name].cpu().numpy()

    state = embedding.state_dict()
    arrays = {
        name: _wrap_array(state[name].cpu().numpy()) for name in state.keys() - embedding.tables
    }
    counts: dict[TableKind, int] = {
        "entity": embedding.entity_count,
        "relation": embedding.relation_row_count,
    }
    for kind, count in counts.items():
        for name in embedding.get_table_names(kind):
            shape, dtype = (count, *embedding.table_specs[name].sizes), np.dtype(np.float32)
            chunk_count = _count_chunks(math.prod(shape) * dtype.itemsize)
            arrays[name] = StreamedArray(shape, dtype, stream_rows(kind, name, count, chunk_count))
    return arrays


def _stream_triples(holdout: Holdout) -> dict[str, StreamedArray]:
    """Return the graph's arrays by name, with the sharded ones streamed to the leader.

    The triples are sorted, so the leader merges one range of head ids at a time.
    """
    shard = holdout.source
    assert isinstance(shard, GraphShard)
    group, triples = shard.group, shard.triples
    ends = group.all_reduce_sum(np.bincount(triples[:, 0], minlength=len(shard.entities))).cumsum()
    count = int(ends[-1])
    chunk_count = _count_chunks(count * triples.shape[1] * triples.itemsize)
    boundaries = triples[:, 0].searchsorted(
        ends.searchsorted(count * np.arange(1, chunk_count) // chunk_count)
    )

    def merge_chunks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
        """Yield the workers' rows of the per-triple `array` on the leader, in triple order."""
        for triple_chunk, values in zip(
            np.split(triples, boundaries), np.split(array, boundaries), strict=True
        ):
            rows = np.concatenate(group.gather_rows(np.column_stack([triple_chunk, values])))
            yield sort_rows(rows)[:, triple_chunk.shape[1] :].astype(array.dtype)

    return {
        name: StreamedArray((count, *array.shape[1:]), array.dtype, merge_chunks(array))
        if name in ("triples", "split", "source_split")
        else _wrap_array(array)
        for name, array in storage.export_triple_arrays(holdout).items()
    }


def _stream_names_json(shard: GraphShard) -> Iterator[bytes]:
    """Yield the JSON of the graph's names and labels in chunks, gathered on the leader."""
    group, local_names = shard.group, shard.local_names
    chunk_count = _count_chunks(BYTES_PER_NAME * len(shard.entities)) // group.world_size + 1
    boundaries = len(local_names) * np.arange(chunk_count + 1) // chunk_count

    def gather_name_chunks() -> Iterator[pl.DataFrame]:
        for worker in range(group.world_size):
            for start, stop in zip(boundaries[:-1].tolist(), boundaries[1:].tolist(), strict=True):
                yield group.gather_frame(
                    local_names[start : stop if worker == group.rank else start]
                )

    def serialize_items(parts: Iterable[list[str] | dict[str, str]]) -> Iterator[bytes]:
        """Yield the items of `parts` as comma-separated JSON, without enclosing brackets."""
        for index, part in enumerate(filter(None, parts)):
            yield (", " * (index > 0) + json.dumps(part)[1:-1]).encode()

    replicated_keys = [
        key for key in storage.NAME_FIELDS if key not in ("entities", "entity_labels")
    ]
    yield json.dumps({key: getattr(shard, key) for key in replicated_keys})[:-1].encode()
    yield b', "entities": ['
    yield from serialize_items(part["name"].to_list() for part in gather_name_chunks())
    yield b'], "entity_labels": {'
    yield from serialize_items(dict(part.drop_nulls().iter_rows()) for part in gather_name_chunks())
    yield b"}}"
