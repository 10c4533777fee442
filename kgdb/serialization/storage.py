"""Saves and loads a trained model as JSON and safetensors files, which contain no code."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import safetensors.numpy
import safetensors.torch
import torch
from numpy.typing import NDArray

from kgdb.errors import InputError
from kgdb.graph import Graph
from kgdb.graph.attributes import ATTRIBUTE_SCHEMA
from kgdb.graph.changes import Change, PublishedIds, add_published_ids, prune_changes
from kgdb.graph.core import TYPE_SCHEMA, Axiom, create_empty_triples
from kgdb.graph.holdout import Holdout
from kgdb.graph.triple_index import TripleIndex
from kgdb.inference.ensemble_scorer import EnsembleScorer
from kgdb.inference.features.base import FeaturePlugin
from kgdb.inference.features.embeddings import (
    EVALUATION_STEM,
    SERVING_STEM,
    EmbeddingFeatures,
    get_embedding_file_name,
)
from kgdb.inference.features.registry import PLUGIN_CLASSES
from kgdb.inference.features.rules import RuleFeatures
from kgdb.inference.reranker import Reranker
from kgdb.inference.trained_model import TrainedModel
from kgdb.scoring.embedding import EmbeddingModel
from kgdb.serialization import edge_value_files, model_directories, validation
from kgdb.serialization.model_directories import FileContent
from kgdb.serialization.validation import require
from kgdb.training.plan import TrainingPlan
from kgdb.training.state import TrainingHistory

NAME_FIELDS = ("name", "origin", "entities", "relations", "entity_labels", "relation_labels")
SCHEMA_FIELDS = ("axioms", "locator", "prefixes", "table_options")
NEGATIVES_KEY_PREFIX = "negatives."


@dataclass(frozen=True)
class SavedGraph:
    """The graph and update history of a saved model, without its parameters."""

    directory: Path
    graph: Graph
    changes: tuple[Change, ...]
    published_ids: PublishedIds
    manifest: dict[str, Any]


@dataclass(frozen=True)
class SavedSummary:
    """What is known of a saved model without loading its graph."""

    triple_count: int
    has_changes: bool


def save_model(
    model: TrainedModel, directory: Path, sharded_files: Mapping[str, FileContent] | None = None
) -> None:
    """Write `model` to `directory`, atomically replacing any model there.

    Args:
        model: The model, or one worker's shard of it.
        directory: A new directory, an empty one, or that of a model.
        sharded_files: For a shard, the complete files of names, triples and embeddings.

    Raises:
        InputError: `directory` contains something else, or cannot be written.
    """
    holdout, source = model.holdout, model.holdout.source
    files: dict[str, FileContent] = {
        **(sharded_files or _export_shardable_files(model)),
        "calibrator.json": json.dumps(asdict(model.calibrator)).encode(),
        **_export_ensemble_files(model),
    }
    if len(source.attributes):
        files["attributes.json"] = json.dumps(source.attributes.to_dict(as_series=False)).encode()
    schema = {key: getattr(source, key) for key in SCHEMA_FIELDS}
    if len(source.types) or any(schema.values()):
        types = source.types.to_dict(as_series=False)
        files["schema.json"] = json.dumps(schema | {"types": types}).encode()
    files |= _encode_changes(model.changes) | edge_value_files.export_files(source)
    embeddings = [
        {"model": plan.model.name(), "settings": plan.settings, "history": asdict(history)}
        for plan, history in zip(model.plans, model.histories, strict=True)
    ]
    description: dict[str, Any] = {
        "name": model.name,
        "relation": holdout.relation,
        "published_changes": model.published_ids,
        **embeddings[0],
        "other_embeddings": embeddings[1:],
    }
    # Rules alone go unlisted, as in the models that predate other plug-ins.
    if len(plugins := model.evaluation_scorer.plugins) > 1:
        description["plugins"] = [plugin.name for plugin in plugins]
    model_directories.write_model_files(directory, description, files)


def record_publication(directory: Path, graph: Graph, applied_ids: Sequence[str]) -> None:
    """Record `applied_ids` as published in `directory`, if it still holds a model of `graph`.

    Only the manifest and the changes are rewritten, and only if they differ.
    """

    def build_revision() -> SavedGraph | None:
        saved = read_saved_graph(directory)
        if not saved or (saved.graph.name, saved.graph.origin) != (graph.name, graph.origin):
            return None
        ids = add_published_ids(saved.changes, saved.published_ids, applied_ids)
        return None if ids == saved.published_ids else replace(saved, published_ids=ids)

    # Checked without the lock first, since a read-only directory cannot be locked.
    if build_revision():
        with model_directories.get_write_lock(directory):
            if revision := build_revision():
                _write_history(revision)


def _write_history(saved: SavedGraph) -> None:
    """Rewrite the changes and published ids of `saved` on disk, keeping its other files."""
    description = saved.manifest | {"published_changes": saved.published_ids}
    model_directories.write_model_files(
        saved.directory, description, _encode_changes(saved.changes), saved.manifest["files"]
    )


def _encode_changes(changes: Sequence[Change]) -> dict[str, bytes]:
    """Return the contents of changes.json by file name, or {} if there are no `changes`."""
    document = [change.to_dict() for change in changes]
    return {"changes.json": json.dumps(document).encode()} if changes else {}


def export_triple_arrays(holdout: Holdout) -> dict[str, NDArray[Any]]:
    """Return the arrays of facts.safetensors: triples, splits, reviews and per-split negatives."""
    source = holdout.source
    arrays: dict[str, Any] = {
        "triples": source.triples,
        "split": holdout.graph.split,
        "source_split": source.split,
        "accepted": source.accepted,
        "rejected": source.rejected,
        **{NEGATIVES_KEY_PREFIX + split: triples for split, triples in source.negatives.items()},
    }
    return {key: np.ascontiguousarray(array) for key, array in arrays.items() if array is not None}


def get_embeddings_by_file(model: TrainedModel) -> dict[str, EmbeddingModel]:
    """Return the embeddings of both scorers, by the name of the file that stores each."""
    return {
        name: provider.embedding
        for provider in _get_embedding_providers(model)
        for name in provider.export_files()
    }


def _get_embedding_providers(model: TrainedModel) -> list[EmbeddingFeatures]:
    """Wrap each embedding of the evaluation scorer and any distinct serving scorer for export."""
    scorers = {EVALUATION_STEM: model.evaluation_scorer}
    if model.serving_scorer is not model.evaluation_scorer:
        scorers[SERVING_STEM] = model.serving_scorer
    return [
        EmbeddingFeatures(embedding, position, file_stem=stem)
        for stem, scorer in scorers.items()
        for position, embedding in enumerate(scorer.embeddings)
    ]


def _export_shardable_files(model: TrainedModel) -> dict[str, FileContent]:
    """Return the contents of the name, triple and embedding files, by file name."""
    names = {key: getattr(model.holdout.source, key) for key in NAME_FIELDS}
    files: dict[str, FileContent] = {
        "names.json": json.dumps(names, default=dict).encode(),
        "facts.safetensors": partial(
            safetensors.numpy.save_file, export_triple_arrays(model.holdout)
        ),
    }
    for provider in _get_embedding_providers(model):
        files.update(provider.export_files())
    return files


def _export_ensemble_files(model: TrainedModel) -> dict[str, FileContent]:
    """Return the contents of the plug-in and reranker files, by file name."""
    scorer = model.evaluation_scorer
    files: dict[str, FileContent] = {}
    for plugin in scorer.plugins:
        files.update(plugin.export_files())
    if scorer.reranker:
        files["reranker.safetensors"] = safetensors.torch.save(scorer.reranker.export_weights())
    return files


def load_model(directory: Path, device: torch.device) -> TrainedModel:
    """Load the model in `directory`, with its embeddings on `device`.

    Raises:
        InputError: The model is damaged, or needs a newer kgdb.
    """
    return model_directories.read_model_files(directory, partial(_build_model, device=device))


def read_saved_graph(directory: Path) -> SavedGraph | None:
    """Load a model's graph and update history, or return None if it is missing or unreadable."""

    def build_saved_graph(manifest: dict[str, Any], files: dict[str, Path]) -> SavedGraph:
        graph = _read_holdout(files, manifest["relation"]).source
        return SavedGraph(directory, graph, *_read_history(manifest, files, graph), manifest)

    with suppress(InputError):
        return model_directories.read_model_files(directory, build_saved_graph)
    return None


def read_saved_summary(directory: Path) -> SavedSummary | None:
    """Summarize a model in constant memory, or return None if it is missing or unreadable."""

    def build_summary(manifest: dict[str, Any], files: dict[str, Path]) -> SavedSummary:
        with safetensors.safe_open(files["facts.safetensors"], "numpy") as arrays:
            triple_count = arrays.get_slice("triples").get_shape()[0]
        return SavedSummary(triple_count, "changes.json" in files)

    with suppress(InputError):
        return model_directories.read_model_files(directory, build_summary)
    return None


def _read_history(
    manifest: dict[str, Any], files: dict[str, Path], graph: Graph
) -> tuple[tuple[Change, ...], PublishedIds]:
    """Return the saved changes pruned to `graph`, and the published ids (None if not recorded)."""
    published_ids = manifest.get("published_changes")
    if published_ids is not None:
        published_ids = validation.validate_type(list[str], published_ids)
    entries = _read_json(files, "changes.json")
    changes = [Change.from_dict(fields, salt=entries[0]["id"]) for fields in entries]
    return prune_changes(graph, changes), published_ids


def _build_model(
    manifest: dict[str, Any], files: dict[str, Path], device: torch.device
) -> TrainedModel:
    """Reconstruct a `TrainedModel` from a saved `manifest` and its `files` (paths by name).

    Reads the holdout, plans, plug-ins and any reranker, and loads the embeddings onto `device`.
    """
    holdout = _read_holdout(files, manifest["relation"])
    source, entries = holdout.source, [manifest, *manifest.get("other_embeddings", [])]
    plans = tuple(
        TrainingPlan.from_resolved_settings(entry["model"], entry["settings"]) for entry in entries
    )

    def load_embeddings(
        stem: str, get_known_triples: Callable[[], TripleIndex]
    ) -> tuple[EmbeddingModel, ...]:
        embeddings = tuple(
            EmbeddingFeatures.load_embedding(
                files[get_embedding_file_name(stem, position)], plan, source, device
            )
            for position, plan in enumerate(plans)
        )
        for embedding in embeddings:
            if embedding.model.rescores:
                embedding.set_known_triples(get_known_triples())
        return embeddings

    plugins = _load_plugins(manifest, files, holdout)
    scorer = EnsembleScorer(load_embeddings(EVALUATION_STEM, lambda: holdout.train_index), plugins)
    if "reranker.safetensors" in files:
        require(scorer.rule_features, "the reranker requires rules")
        weights = safetensors.torch.load(files["reranker.safetensors"].read_bytes())
        feature_names = scorer.shortlist_builder.feature_names
        reranker = Reranker.from_stored_weights(weights, feature_names, 2 * len(source.relations))
        scorer = replace(scorer, reranker=reranker)
    serving_scorer = scorer
    if get_embedding_file_name(SERVING_STEM, 0) in files:
        serving_scorer = replace(
            scorer,
            embeddings=load_embeddings(SERVING_STEM, lambda: holdout.known_index),
            plugins=scorer.bind_plugins(source, lambda: holdout.known_index),
        )

    require(isinstance(manifest["name"], str | None), "name must be a string or null")
    changes, published_ids = _read_history(manifest, files, source)
    return TrainedModel(
        plans=plans,
        histories=tuple(
            validation.validate_type(TrainingHistory, entry["history"]) for entry in entries
        ),
        holdout=holdout,
        evaluation_scorer=scorer,
        serving_scorer=serving_scorer,
        calibrator=validation.parse_calibrator(_read_json(files, "calibrator.json")),
        name=manifest["name"],
        changes=changes,
        published_ids=published_ids,
    )


def _load_plugins(
    manifest: dict[str, Any], files: dict[str, Path], holdout: Holdout
) -> tuple[FeaturePlugin, ...]:
    """Load the plug-ins in their saved order, which is that of the reranker's features."""
    classes = {plugin_class.name: plugin_class for plugin_class in PLUGIN_CLASSES}
    names = validation.validate_type(list[str], manifest.get("plugins", [RuleFeatures.name]))
    if unknown := [name for name in names if name not in classes]:
        raise InputError(
            f"The model uses the features {', '.join(map(repr, unknown))}, which this kgdb does "
            "not provide. Upgrade kgdb."
        )
    require(names[0] == RuleFeatures.name, "the first plug-in must be the rules")
    plugins = [
        classes[name].load(files, holdout.source, lambda: holdout.train_index) for name in names
    ]
    require(len(names) == 1 or all(plugins), "the files of a plug-in are missing")
    return tuple(filter(None, plugins))


def _read_json(files: dict[str, Path], name: str) -> Any:
    """Parse the JSON file `name` of `files`, or return {} if there is no such file."""
    return json.loads(files[name].read_bytes()) if name in files else {}


def _read_holdout(files: dict[str, Path], relation: int | None) -> Holdout:
    """Read and validate the saved graph and its split. `relation` is the target id, or None."""
    arrays = safetensors.numpy.load_file(files["facts.safetensors"])
    names, schema = _read_json(files, "names.json"), _read_json(files, "schema.json")
    source = Graph(
        **{key: names[key] for key in NAME_FIELDS},
        triples=arrays["triples"],
        split=arrays.get("source_split"),
        accepted=arrays.get("accepted", create_empty_triples()),
        rejected=arrays.get("rejected", create_empty_triples()),
        negatives={
            key.removeprefix(NEGATIVES_KEY_PREFIX): array
            for key, array in arrays.items()
            if key.startswith(NEGATIVES_KEY_PREFIX)
        },
        attributes=pl.DataFrame(_read_json(files, "attributes.json"), ATTRIBUTE_SCHEMA),
        types=pl.DataFrame(schema.get("types", {}), TYPE_SCHEMA),
        axioms=[validation.validate_type(Axiom, axiom) for axiom in schema.get("axioms", [])],
        prefixes=schema.get("prefixes", {}),
        locator=schema.get("locator", ""),
        table_options=validation.validate_type(dict[str, Any], schema.get("table_options", {})),
    )
    validation.validate_graph(source, arrays["split"])
    source = edge_value_files.attach_edge_values(source, files)
    is_valid_id = type(relation) is int and 0 <= relation < len(source.relations)
    require(relation is None or is_valid_id, f"relation must be a valid id, got {relation!r}")
    return Holdout(source, replace(source, split=arrays["split"]), relation)
