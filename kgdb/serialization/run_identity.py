"""The inputs that determine a run's result, so that only the same run resumes stored work."""

import hashlib
import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from kgdb.graph import Graph
from kgdb.graph.holdout import Holdout
from kgdb.training.plan import TrainingPlan

# Reported first, because a difference in one of these changes the defaults of other settings.
PRIMARY_KEYS = ("facts", "model", "relation", "time", "epochs", "seed", "recipe", "goal", "loss")
MAX_REPORTED_DIFFERENCES = 4


def hash_graph(graph: Graph) -> str:
    """Return the SHA-256 digest of everything in `graph` that training reads."""
    negative_splits = sorted(graph.negatives)
    arrays = [graph.triples, graph.split, graph.recency, graph.accepted, graph.rejected]
    hashes = [
        None if array is None else hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()
        for array in (*arrays, *(graph.negatives[split] for split in negative_splits))
    ]
    names = [graph.entities, graph.relations, negative_splits, graph.axioms]
    tables = [table.write_csv() for table in (graph.attributes, graph.types)]
    return hashlib.sha256(json.dumps([hashes, names, tables]).encode()).hexdigest()


def get_run_identity(plan: TrainingPlan, holdout: Holdout, device_type: str) -> dict[str, Any]:
    """Return the graph's digest and all settings. Checkpoints and tuning studies store the keys."""
    fingerprint = f"{len(holdout.source.triples):,} ({hash_graph(holdout.source)[:16]})"
    return {"facts": fingerprint} | get_settings_identity(plan, holdout, device_type)


def get_settings_identity(plan: TrainingPlan, holdout: Holdout, device_type: str) -> dict[str, Any]:
    """Return the part of a run's identity that does not depend on the triples."""
    source, relation = holdout.source, holdout.relation
    return {
        "model": plan.display_name,
        "relation": None if relation is None else source.relations[relation],
        "device": device_type,
        "kgdb": version("kgdb"),
    } | plan.settings


def describe_differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> str:
    """Describe how two run identities differ. Returns an empty string if they are equal."""
    current = json.loads(json.dumps(current))
    all_keys = dict.fromkeys([*PRIMARY_KEYS, *stored, *current])
    keys = [key for key in all_keys if stored.get(key) != current.get(key)]
    if keys and keys[0] in ("facts", "model"):
        keys = keys[:1]

    def describe_key(key: str) -> str:
        old, new = ("none" if run.get(key) is None else run[key] for run in (stored, current))
        if key == "facts":
            return f"other triples: {old}, where the source has {new}"
        return f"{key} {old}, not {new}"

    omitted_count = len(keys) - MAX_REPORTED_DIFFERENCES
    suffix = [f"{omitted_count} more differences"] if omitted_count > 0 else []
    return "; ".join([*map(describe_key, keys[:MAX_REPORTED_DIFFERENCES]), *suffix])
