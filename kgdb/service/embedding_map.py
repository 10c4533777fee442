"""A two-dimensional map of the entity embeddings."""

import numpy as np
from numpy.typing import NDArray

from kgdb.graph import Graph
from kgdb.graph.triple_index import IdArray, TripleIndex
from kgdb.service.schemas import Point
from kgdb.service.tsne import project_to_unit_square

MAX_POINTS = 1500


def build_embedding_map(
    graph: Graph, triple_index: TripleIndex, vectors: NDArray[np.float32]
) -> list[Point]:
    """Return a point for each of the highest-degree entities, in descending order of degree.

    Args:
        graph: Provides the ids and labels.
        triple_index: The index of all known triples.
        vectors: The entity embeddings, shape (entity_count, ...).
    """
    entity_ids = np.argsort(-triple_index.degrees, kind="stable")[:MAX_POINTS]
    entity_ids = entity_ids[triple_index.degrees[entity_ids] > 0]
    coordinates = project_to_unit_square(vectors[entity_ids].reshape(len(entity_ids), -1))
    return [
        {
            "id": graph.entities[entity],
            "label": graph.entity_labels.get(graph.entities[entity]),
            "x": x,
            "y": y,
            "degree": int(triple_index.degrees[entity]),
            "group": _format_group_label(graph, directed_relation_id),
        }
        for entity, (x, y), directed_relation_id in zip(
            entity_ids,
            coordinates.tolist(),
            _select_group_relations(triple_index, entity_ids),
            strict=True,
        )
    ]


def _select_group_relations(triple_index: TripleIndex, entity_ids: IdArray) -> NDArray[np.int64]:
    """Return each entity's most common directed relation that at most 1/3 of entities have."""
    entities, directed_relation_ids, _ = triple_index.distinct_queries[
        np.isin(triple_index.distinct_queries[:, 0], entity_ids)
    ].T
    anchor_counts = triple_index.anchor_counts[directed_relation_ids]
    order = np.argsort(
        np.where(3 * anchor_counts > triple_index.entity_count, -anchor_counts, anchor_counts),
        kind="stable",
    )
    group_ids = np.zeros(triple_index.entity_count, np.int64)
    # With repeated indices, the last assignment takes effect.
    group_ids[entities[order]] = directed_relation_ids[order]
    return group_ids[entity_ids]


def _format_group_label(graph: Graph, directed_relation_id: int) -> str:
    """Format a directed relation as "head of RELATION" or "tail of RELATION"."""
    is_tail, relation_index = divmod(directed_relation_id, len(graph.relations))
    relation = graph.relations[relation_index]
    return f"{'tail' if is_tail else 'head'} of {graph.relation_labels.get(relation, relation)}"
