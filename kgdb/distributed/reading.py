"""Reads a source in shards, assigns the ids that one reader would, and distributes the triples."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.distributed.graph_shard import GraphShard, assign_triple_owners, sort_rows
from kgdb.distributed.process_group import ProcessGroup
from kgdb.distributed.triple_index import create_placeholder_names
from kgdb.errors import InputError
from kgdb.formats.tabular.input_shard import InputShard
from kgdb.graph import SPLITS, Graph, Triples
from kgdb.graph.core import TRIPLE_COLUMNS, Axiom, create_empty_triples
from kgdb.graph.triple_index import IdArray
from kgdb.utils import progress

# The number of names that each worker contributes to choosing the splitters of a sample sort.
SPLITTER_SAMPLE_SIZE = 256


def read_shard(group: ProcessGroup, load: Callable[..., Graph]) -> GraphShard:
    """Read this worker's shard of a graph. A collective call.

    Args:
        group: The workers.
        load: Reads the source, given the keyword argument `input_shard`. If the source cannot be
            split, only the leader calls it.

    Raises:
        InputError: The workers read different files, or the source is split by recency.
    """
    graph = _read_input_shard(group, load)
    if group.all_reduce_count(graph.recency is not None):
        raise InputError(
            "Several workers cannot hold out the newest triples. Omit --split-by, or give a "
            "source that has its own splits."
        )
    if group.all_reduce_count(len(graph.edge_values)):
        progress.note(
            "A model that several workers train keeps no times or weights. `kgdb load` writes "
            "them to Neo4j, and `publish` leaves them there."
        )
    with progress.task("Distributing the triples to the workers"):
        local_names, entity_ids = _assign_global_ids(
            group, _create_name_frame(graph.entities, graph.entity_labels)
        )
        local_relations = _create_name_frame(graph.relations, graph.relation_labels)
        relations = _sort_unique_names(group.all_gather_frame(local_relations))
        relation_ids = relations["name"].search_sorted(local_relations["name"]).to_numpy()

        def to_global_ids(triples: Triples) -> Triples:
            heads, predicates, tails = triples.T
            columns = entity_ids[heads], relation_ids[predicates], entity_ids[tails]
            return np.stack(columns, 1, dtype=np.int32, casting="unsafe")

        def gather_triples(triples: Triples) -> Triples:
            """Collect the workers' distinct `triples` on the leader, with global ids."""
            return np.unique(np.concatenate(group.gather_rows(to_global_ids(triples))), axis=0)

        def gather_entity_table(table: pl.DataFrame) -> pl.DataFrame:
            """Collect the workers' distinct rows on the leader, with global `entity` ids."""
            renamed = table.with_columns(entity=entity_ids[table["entity"].to_numpy()])
            return group.gather_frame(renamed).unique().sort(table.columns)

        triples, split = _distribute_triples(group, to_global_ids(graph.triples), graph.split)
        negatives = {
            name: gather_triples(graph.negatives.get(name, create_empty_triples()))
            for name in SPLITS
        }
        return GraphShard(
            group=group,
            local_names=local_names,
            entities=create_placeholder_names(group.all_reduce_count(len(local_names))),
            relations=relations["name"].to_list(),
            relation_labels=dict(relations.drop_nulls().iter_rows()),
            triples=triples,
            split=split if group.all_reduce_count(np.count_nonzero(split)) else None,
            negatives={name: rows for name, rows in negatives.items() if len(rows)},
            accepted=np.unique(group.all_gather(to_global_ids(graph.accepted)), axis=0),
            rejected=gather_triples(graph.rejected),
            attributes=gather_entity_table(graph.attributes),
            types=gather_entity_table(graph.types),
            **_broadcast_metadata(group, graph),
        )


def _read_input_shard(group: ProcessGroup, load: Callable[..., Graph]) -> Graph:
    """Return the graph that `load` reads from this worker's part of the input.

    A collective call. If the source cannot be read in shards, the leader gets all of it and the
    others an empty graph. Raises `InputError` if the workers' files differ. Other workers wait
    until the leader reaches a triple table, so only it downloads files.
    """
    input_shard = InputShard(
        group.rank, group.world_size, on_first_use=lambda: group.is_leader and group.broadcast(True)
    )
    graph = Graph(name="", entities=[], relations=[], triples=create_empty_triples())
    if group.is_leader or group.broadcast(False):
        graph = load(input_shard=input_shard)
    if group.is_leader and not input_shard.is_used:
        group.broadcast(False)
        progress.note(
            "Only tables of triples are read in shards, so the first worker has read all of "
            "this source. It keeps only its shard."
        )
    if not group.is_equal_on_all(input_shard.checksum):
        raise InputError(
            "The workers have read different files. Give every machine the same copy of the source."
        )
    return graph


def _create_name_frame(names: Sequence[str], labels: Any) -> pl.DataFrame:
    """Return a frame with the columns `name` and `label`, which is null where missing."""
    columns = {"name": names, "label": [labels.get(name) for name in names]}
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))


def _sort_unique_names(names: pl.DataFrame) -> pl.DataFrame:
    return names.unique("name").sort("name")


def _assign_global_ids(group: ProcessGroup, names: pl.DataFrame) -> tuple[pl.DataFrame, IdArray]:
    """Sample-sort the names. Returns this worker's range, and the global id of each input name."""
    names = names.with_row_index("input_index").sort("name")
    input_indices, names = names["input_index"].to_numpy(), names.drop("input_index")
    stride = len(names) // SPLITTER_SAMPLE_SIZE + 1
    sample = group.all_gather_frame(names.gather_every(stride))["name"].sort()
    boundaries = names["name"].search_sorted(
        sample[len(sample) * np.arange(1, group.world_size) // group.world_size]
    )
    bounds = [0, *boundaries, len(names)]
    received = group.all_to_all_frames(
        [names[bounds[n] : bounds[n + 1]] for n in range(group.world_size)]
    )
    local_names = _sort_unique_names(pl.concat(received))
    first_id = int(group.all_gather(np.array([len(local_names)]))[: group.rank].sum())
    local_ids = [local_names["name"].search_sorted(part["name"]).to_numpy() for part in received]
    ids = np.empty(len(names), np.int32)
    ids[input_indices] = np.concatenate(
        group.all_to_all([part.astype(np.int32) + first_id for part in local_ids])
    )
    return local_names, ids


def _distribute_triples(
    group: ProcessGroup, triples: Triples, split: NDArray[np.int8] | None
) -> tuple[Triples, NDArray[np.int8]]:
    """Return the local triples, sorted and unique. One in several splits stays in the last."""
    rows = np.column_stack([triples, np.zeros(len(triples), np.int8) if split is None else split])
    rows = sort_rows(group.route_rows(rows, assign_triple_owners(triples, group.world_size)))
    is_last = np.ones(len(rows), np.bool_)
    is_last[:-1] = (rows[1:, : len(TRIPLE_COLUMNS)] != rows[:-1, : len(TRIPLE_COLUMNS)]).any(1)
    return np.ascontiguousarray(rows[is_last, :-1]), rows[is_last, -1].astype(np.int8)


def _broadcast_metadata(group: ProcessGroup, graph: Graph) -> dict[str, Any]:
    """Return the leader's graph-level metadata on every worker."""
    keys = ("name", "origin", "axioms", "prefixes", "locator", "table_options")
    fields = {key: getattr(graph, key) for key in keys}
    frame = group.all_gather_frame(pl.DataFrame({"text": [json.dumps(fields, default=dict)]}))
    metadata: dict[str, Any] = json.loads(frame["text"][0])
    return metadata | {"axioms": [Axiom(*axiom) for axiom in metadata["axioms"]]}
