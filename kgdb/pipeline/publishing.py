"""Publishing: converts a trained model to its stored form, shows the plan, and writes it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from kgdb import db
from kgdb.config import PublishOptions
from kgdb.db import limits
from kgdb.db.stores.imported.reading import MAX_QUERIED_TRIPLES
from kgdb.errors import InputError
from kgdb.graph.changes import add_published_ids
from kgdb.pipeline.confirmation import Confirm, authorize_write
from kgdb.pipeline.incremental_sync import GraphWrite, migrate_legacy_changes, plan_graph_sync
from kgdb.utils import progress

if TYPE_CHECKING:
    from kgdb.inference.trained_model import TrainedModel
    from kgdb.models.base import Model

# The model hooks that together define the score.
SCORING_HOOKS = ("query", "project", "candidates", "compare", "vectors")


def prepare_publication(
    database: db.Database, model: "TrainedModel", options: PublishOptions, confirm: Confirm
) -> GraphWrite | None:
    """Check and authorize publishing an existing `model`, before the slow link discovery.

    Returns:
        The write that the stored graph needs first, if any, for `publish_model`.

    Raises:
        InputError: The name is taken, the stored graph does not match, or confirmation is missing.
    """
    check_name_is_free(database, options.name, options.graph)
    graph = replace(model.holdout.source, name=options.graph)
    graph_write = plan_graph_sync(database, graph, model.changes)
    if not options.dry_run:
        prefix = f"write {graph_write.description}, and " if graph_write else ""
        action = describe_publication(
            options.name, options.graph, links=options.links, vectors=options.vectors
        )
        authorize_write(database, prefix + action, confirm)
    return graph_write


def publish_model(
    database: db.Database,
    model: "TrainedModel",
    options: PublishOptions,
    *,
    metrics: Mapping[str, Any],
    links: pl.DataFrame | None,
    graph_write: GraphWrite | None,
    directories: Iterable[Path],
    effects: Sequence[str] = (),
    allow_read_only: bool = False,
) -> tuple[db.PublishReport, "TrainedModel"]:
    """Show the plan and, unless it is a dry run, write the graph and then the model.

    Args:
        database: The destination. The caller has authorized the write.
        model: The model to publish.
        options: The names, and what to write.
        metrics: The evaluation summary to store with the model.
        links: The discovered links with their evidence, or None to write no links.
        graph_write: The load or update that the stored graph needs first, if any.
        directories: Where `model` is saved. Each records the publication.
        effects: Further lines of the plan, on what is removed, replaced or retained.
        allow_read_only: Whether to return the preview if the database rejects writes.

    Returns:
        The report, whose `written` is false for a preview, and `model` with the publication
        recorded.

    Raises:
        ReadOnlyError: The database rejects writes, and `allow_read_only` is false.
        DatabaseError: A write failed.
    """
    content = build_publication(
        model,
        name=options.name,
        graph=options.graph,
        metrics=metrics,
        links=links,
        vectors=options.vectors,
    )
    preview = db.preview_publish(database, content, will_load=graph_write is not None)
    writes = _describe_writes(preview, graph_write)
    progress.note("\n  ".join([f"To be written to the {database}:", *writes]))
    if effects:
        progress.note("\n  ".join(["This will also:", *effects]))
    if options.dry_run:
        return preview, model
    try:
        if model.published_ids is None:
            graph = replace(model.holdout.source, name=options.graph)
            migrate_legacy_changes(database, graph, model.changes, model.published_ids)
        report = _write_publication(database, content, graph_write)
    except db.ReadOnlyError:
        if not allow_read_only:
            raise
        return preview, model
    return report, _record_publication(model, directories)


def _write_publication(
    database: db.Database, content: db.Publication, graph_write: GraphWrite | None
) -> db.PublishReport:
    """Write the graph, and then the model."""
    load_report = graph_write.run() if graph_write else None
    if removed_count := getattr(load_report, "removed", 0):
        progress.note(f"Dropped {removed_count:,} stored facts that the source no longer has.")
    if isinstance(load_report, db.LoadReport) and load_report.read <= MAX_QUERIED_TRIPLES:
        # Rows follow the model's relations, whatever else the user has added to the graph.
        counts = db.compute_statistics(database, content.graph).by_relation
        model_columns = content.relations.select(
            "relation", "vector", "inverse_vector", "reverse", "method"
        )
        relations = model_columns.join(counts, "relation", "left", maintain_order="left")
        content = replace(content, relations=relations)
    return db.publish(database, content)


def _describe_writes(report: db.PublishReport, graph_write: GraphWrite | None) -> list[str]:
    """Return the plan's lines: one per kind of write in `graph_write` and `report`."""
    lines = [graph_write.description] if graph_write else []
    if report.links:
        suffix = _format_unchanged(report.links_unchanged)
        lines.append(f"{report.links_written:,} PREDICTED relationships{suffix}")
    if report.vectors or report.id_property:
        nodes = f"{report.vectors_written:,}" if report.vectors else "the model's"
        names = list(filter(None, [report.vector_property, report.id_property]))
        lines.append(
            f"on {nodes} nodes, the label {report.vector_label} and the "
            f"{'properties' if names[1:] else 'property'} {' and '.join(names)}"
            f"{_format_unchanged(report.vectors_unchanged)}"
        )
    if report.vector_index and not report.vectors_unchanged:
        lines.append(f"the vector index {report.vector_index}")
    if report.id_index and not report.vectors_unchanged:
        lines.append(f"the index of ids {report.id_index}")
    node_count = 1 + report.relations + report.concepts
    suffix = ", which replaces the one of that name" if report.replaces else ""
    lines.append(f"{node_count:,} nodes that describe the model {report.name!r}{suffix}")
    return lines


def _format_unchanged(count: int) -> str:
    """Return a parenthesized suffix for `count` unchanged items, or "" if `count` is 0."""
    return f" ({count:,} more stay as they are)" if count else ""


def describe_publication(name: str, graph: str, *, links: bool, vectors: bool) -> str:
    """Return the action that `authorize_write` asks about.

    `links` and `vectors` are whether predicted relationships and node vectors will be written.
    """
    parts = ["nodes that describe it"]
    if vectors:
        parts.append(f"a vector and a label on each node of {graph!r}, with an index")
    if links:
        parts.append("PREDICTED relationships, which untyped patterns such as (a)-->(b) match too")
    return f"publish the model {name!r} in place of any of that name: {'; '.join(parts)}."


def _record_publication(model: "TrainedModel", directories: Iterable[Path]) -> "TrainedModel":
    """Record the updates as published, in `model` and in the `directories` that it is saved in."""
    from kgdb.serialization import storage

    source = model.holdout.source
    if source.locator or not model.changes:
        return model
    applied_ids = [change.id for change in model.changes]
    for directory in directories:
        try:
            storage.record_publication(directory, source, applied_ids)
        except (InputError, OSError) as error:
            progress.note(
                f"The model is published, but {directory} cannot record that: {error} Publish "
                "again once it is writable, or `kgdb train` treats its updates as unpublished."
            )
    published_ids = add_published_ids(model.changes, model.published_ids, applied_ids)
    return replace(model, published_ids=published_ids)


def exclude_reviewed_links(
    database: db.Database, model: "TrainedModel", graph_name: str
) -> "TrainedModel":
    """Return a copy of `model` that predicts no link that has been reviewed since its training."""
    source = model.holdout.source
    reviews = db.open_store_for_model(database, graph_name, source.locator).read_reviews()
    if reviews.is_empty():
        return model
    excluded_triples = source.with_reviews(reviews.with_columns(is_accepted=False)).rejected
    source = replace(source, rejected=excluded_triples)
    return replace(model, holdout=replace(model.holdout, source=source))


def check_name_is_free(database: db.Database, name: str, graph_name: str) -> None:
    """Raise `InputError` if publishing as `name` would replace the model of another graph."""
    limits.check_model(database, name)
    for model in db.list_published_models(database):
        if model.name == name and model.graph != graph_name:
            raise InputError(
                f"The {database} has a model {name!r} of the graph {model.graph!r}. Choose "
                f"another name with --name, or remove it with `kgdb unpublish {name}`."
            )


def build_publication(
    model: "TrainedModel",
    *,
    name: str,
    graph: str,
    metrics: Mapping[str, Any],
    links: pl.DataFrame | None,
    vectors: bool,
) -> db.Publication:
    """Convert `model` to what the database stores. The keywords are those of `publish_model`.

    Entity and relation vectors are included only with `vectors`.
    """
    source, embedding = model.holdout.source, model.serving_scorer.embedding
    relation_count = len(source.relations)
    table = embedding.tables.get("relation") if vectors else None
    rows = [] if table is None else table.flatten(1).tolist()
    rows += [None] * (2 * relation_count - len(rows))
    relation_vectors = pl.Series(rows, dtype=pl.List(pl.Float64))
    partners = model.holdout.reverse_partners.partners.tolist()
    reverses = [source.relations[partner] if partner >= 0 else None for partner in partners]
    methods = map(model.calibrator.methods.get, source.relations)
    relations = source.statistics.by_relation.with_columns(
        vector=relation_vectors[:relation_count],
        inverse_vector=relation_vectors[relation_count:],
        reverse=pl.Series(reverses, dtype=pl.String),
        method=pl.Series([entry and entry.method for entry in methods], dtype=pl.String),
    )
    return db.Publication(
        name=name,
        graph=graph,
        model=model.plan.model.name(),
        comparator=embedding.model.comparator,
        settings=model.plan.settings,
        metrics=metrics,
        probability_note=model.calibrator.note,
        entities=source.entities,
        vectors=embedding.entity_vectors if vectors else None,
        relations=relations,
        links=links,
        concepts=_build_concept_balls(model) if vectors else None,
        locator=source.locator,
        with_ids=vectors,
        operator=_get_query_operator(embedding.model),
        squared=getattr(embedding.model.options, "squared", False),
    )


def _get_query_operator(model: "Model") -> str:
    """Return the query operator for Cypher, or "none" if a subclass has changed the score."""
    model_class = type(model)
    declaring_class = next(base for base in model_class.__mro__ if "query_operator" in vars(base))
    is_same_score = all(
        getattr(model_class, hook, None) is getattr(declaring_class, hook, None)
        for hook in SCORING_HOOKS
    )
    return model.query_operator if is_same_score and not model.rescores else "none"


def _build_concept_balls(model: "TrainedModel") -> pl.DataFrame | None:
    """Return the columns concept, centre and radius, if the model embeds concepts as balls."""
    from kgdb.models import Rows

    embedding = model.serving_scorer.embedding
    radii = embedding.model.concept_radii(Rows(embedding.tables))
    if radii is None:
        return None
    balls = pl.DataFrame(
        {
            "concept": model.holdout.source.entities,
            "centre": embedding.entity_vectors,
            "radius": radii.double().cpu().numpy(),
        }
    )
    return balls.filter(pl.col("radius") > 0).cast({"centre": pl.List(pl.Float64)})
