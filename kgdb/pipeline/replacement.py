"""What replacing a stored graph or a saved model removes, for the plan and the confirmation."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from kgdb.db.stores.managed import RemovalCounts
from kgdb.db.stores.rdf.named_triples import rename_relations
from kgdb.graph import Graph, Triples
from kgdb.graph.changes import get_net_changes
from kgdb.graph.core import isin_triples
from kgdb.graph.hierarchy import LABEL_RELATION
from kgdb.graph.id_mapping import IdMapping
from kgdb.pipeline.confirmation import is_large_removal
from kgdb.pipeline.incremental_sync import count_forgotten_triples
from kgdb.pipeline.retention import Retention

if TYPE_CHECKING:
    from kgdb.serialization.storage import SavedGraph


@dataclass(frozen=True)
class Impact:
    """The lines that an operation adds to the plan, and the warnings that need confirmation."""

    plan_lines: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __add__(self, other: Self) -> Self:
        return type(self)(self.plan_lines + other.plan_lines, self.warnings + other.warnings)


def assess_removal(name: str, removal: RemovalCounts) -> Impact:
    """Describe `removal` from the stored graph `name`, with a warning if it is large."""
    triples = removal.triple_count, removal.stored_triple_count
    values = removal.value_count, removal.stored_value_count
    edge_values = removal.edge_value_count, removal.stored_edge_value_count
    counts_by_noun = {
        "triples": triples,
        "attribute values": values,
        "times and weights": edge_values,
    }
    parts = [
        _format_fraction(*counts, noun) for noun, counts in counts_by_noun.items() if counts[0]
    ]
    if removal.entity_count:
        parts.append(f"up to {removal.entity_count:,} entities")
    if not parts:
        return Impact()
    text = f"from the stored graph {name!r} what the source lacks: {', '.join(parts)}"
    is_large = is_large_removal(*triples) or any(
        is_large_removal(triples[0] + count, triples[1] + total_count)
        for count, total_count in (values, edge_values)
    )
    return Impact((f"remove {text}",), (f"This would remove {text}.",) if is_large else ())


def count_lost_triples(triples: Triples, id_mapping: IdMapping) -> int:
    """Count the `triples`, in the source ids of `id_mapping`, that its target graph lacks."""
    is_kept = isin_triples(id_mapping.map_triples(triples), id_mapping.target_graph.triples)
    return len(triples) - int(is_kept.sum())


def assess_model_replacement(saved: "SavedGraph", graph: Graph, retention: Retention) -> Impact:
    """Describe replacing the `saved` model by one that is trained on `graph`."""
    old_graph = saved.graph
    # Reviews and labels stay in the database, whatever the model holds.
    is_label = np.array([name == LABEL_RELATION for name in old_graph.relations], np.bool_)
    is_accepted = isin_triples(old_graph.triples, old_graph.accepted)
    triples = old_graph.triples[~(is_accepted | is_label[old_graph.triples[:, 1]])]
    relations = pl.DataFrame({"relation": old_graph.relations})
    relations = rename_relations(relations, old_graph.prefixes, graph.prefixes)
    renamed_graph = replace(old_graph, relations=relations["relation"].to_list())
    id_mapping = IdMapping.from_graphs(renamed_graph, graph)

    line, warnings = f"replace the saved model in {saved.directory}", []
    if lost_count := count_lost_triples(triples, id_mapping):
        line += f" by one without {_format_fraction(lost_count, len(triples), 'triples')}"
    if is_large_removal(lost_count, len(triples)):
        warnings.append(f"This would {line}.")
    added = old_graph.encode_triples(retention.unpublished_added).to_numpy()
    restored_count = count_forgotten_triples(graph, retention.unpublished_forgotten, old_graph)
    reverted = {
        "drop {:,} triples that an unpublished update added": count_lost_triples(added, id_mapping),
        "restore {:,} triples that an unpublished update removed": restored_count,
    }
    lines = [text.format(count) for text, count in reverted.items() if count]
    return Impact((line, *lines), (*warnings, *(f"This would {text}." for text in lines)))


def assess_retraining(saved: "SavedGraph", graph: Graph) -> Impact:
    """Like `assess_model_replacement`, for `train`, which retains no update."""
    published_ids = set(saved.published_ids or ())
    # The source is newer than an update that was read from it.
    unpublished = [
        change
        for change in saved.changes
        if change.id not in published_ids and change.origin != graph.origin
    ]
    added, removed = get_net_changes(saved.graph, unpublished)
    retention = Retention(unpublished_added=added, unpublished_forgotten=removed)
    return assess_model_replacement(saved, graph, retention)


def assess_unreadable_model(directory: Path) -> Impact:
    """Describe replacing a model that is damaged, or of a newer format."""
    line = f"replace the unreadable model in {directory}, with any unpublished updates"
    return Impact((line,), (f"This would {line}.",))


def _format_fraction(count: int, total_count: int, noun: str) -> str:
    """Format `count` of `total_count` with a percentage, as in "5 of 20 triples (25%)"."""
    return f"{count:,} of {total_count:,} {noun} ({count / total_count:.0%})"
