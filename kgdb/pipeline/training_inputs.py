"""Parses the keywords of a run, loads and splits its source, and adds side information.

This module imports no torch, so that `complete` can start its database during that import.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl

from kgdb.config import SourceOptions, TrainingConfig
from kgdb.errors import InputError
from kgdb.graph import Graph
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.hierarchy import INSTANCE_OF, LABEL_RELATION, SUBCLASS_OF, create_no_hierarchy_error
from kgdb.pipeline import recipe_files
from kgdb.pipeline.loading import get_database_uri, hierarchy, join_graphs, load_graph

RELATION_SETTINGS = {"instance_of": INSTANCE_OF, "subclass_of": SUBCLASS_OF}


def add_hierarchy(
    graph: Graph, source: object, model: str | None, settings: Mapping[str, Any]
) -> tuple[Graph, dict[str, Any]]:
    """Add the class hierarchy that a hierarchical model needs. Other models get the input back.

    Returns:
        The graph with Neo4j labels as triples, and `settings` with the ids of the `instance_of`
        and `subclass_of` relations.

    Raises:
        InputError: The model needs a hierarchy, and the graph has none.
    """
    from kgdb import models

    if model is None or not models.get_model_class(model).hierarchical:
        return graph, dict(settings)
    given_relations = {key: settings[key] for key in RELATION_SETTINGS if key in settings}
    # Only for an imported graph does the database hold more than was loaded: its labels.
    hierarchy_source = (
        graph if graph.locator or graph.prefixes else get_database_uri(source) or graph
    )
    edges = hierarchy(hierarchy_source, graph=graph.name, **given_relations).edges
    if edges.is_empty():
        raise create_no_hierarchy_error(graph.name)
    if LABEL_RELATION not in graph.relations and len(
        labels := edges.filter(relation=LABEL_RELATION)
    ):
        graph = join_graphs(graph, Graph.from_frame(labels.select(TRIPLE_COLUMNS), name=graph.name))
    relation_settings = {
        key: edges.filter(pl.col("kind") == kind)["relation"].unique().sort().to_list()
        for key, kind in RELATION_SETTINGS.items()
    }
    return graph, dict(settings) | relation_settings


def check_attributes_are_used(model: str | None, settings: Mapping[str, Any]) -> None:
    """Raise `InputError` if `model` would ignore attributes and properties."""
    from kgdb import models

    if model is None or models.get_model_class(model).mines_rules:
        return
    if not models.get_model_class(model).has_encoder(settings):
        raise InputError(
            "Only an encoder, rules and the default pipeline read attributes and properties. "
            "Omit --model, or add --encoder wgcn."
        )


if TYPE_CHECKING:
    from kgdb.graph.holdout import Holdout


def parse_training_config(model: str | None, keywords: Mapping[str, Any]) -> TrainingConfig:
    """Parse the keywords that `kgdb.train`, `complete`, `tune` and `distributed.train` share.

    Args:
        model: The model's name. None selects the recipe file's model, or the default pipeline.
        keywords: `relation`, `device`, the keywords of `kgdb.load`, and all settings. They
            override the contents of a `recipe` file.

    Raises:
        InputError: The recipe file or a budget setting is invalid.
    """
    model, settings = recipe_files.apply_recipe_file(model, keywords)
    source_options = SourceOptions.from_keywords(
        {name: settings.pop(name) for name in SourceOptions.get_field_names() if name in settings}
    )
    relation, device = settings.pop("relation", None), settings.pop("device", None)
    config = TrainingConfig.from_settings(model, settings)
    return replace(config, relation=relation, device=device, source_options=source_options)


def load_training_graph(source: object, config: TrainingConfig) -> tuple[Graph, TrainingConfig]:
    """Load `source` with the side information that the model needs.

    Returns:
        The graph, and `config` with the hierarchy relations that the model needs filled in.
    """
    if config.requests_attributes:
        check_attributes_are_used(config.model, config.overrides)
    graph = load_graph(source, config.source_options)
    graph, overrides = add_hierarchy(graph, source, config.model, config.overrides)
    return graph, replace(config, overrides=overrides)


def load_holdout(source: object, config: TrainingConfig) -> tuple["Holdout", TrainingConfig]:
    """Like `load_training_graph`, but return the graph's splits."""
    from kgdb.graph.holdout import Holdout

    graph, config = load_training_graph(source, config)
    relation_id = (
        None if config.relation is None else graph.relation_names.resolve_name(config.relation)
    )
    return Holdout.from_graph(graph, config.budget.seed, relation_id), config
