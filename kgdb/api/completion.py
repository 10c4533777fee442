"""The whole job in one call: train, evaluate, discover, save, load and publish."""

import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from kgdb import db
from kgdb.config import PublishOptions, SourceOptions
from kgdb.errors import InputError
from kgdb.formats.tabular.writers import write_table
from kgdb.pipeline import outputs, publishing
from kgdb.pipeline.confirmation import Confirm, authorize_write, require_confirmation
from kgdb.pipeline.incremental_sync import plan_full_load
from kgdb.pipeline.ingestion import LoadedSource, open_source
from kgdb.pipeline.loading import get_database_uri
from kgdb.pipeline.replacement import (
    Impact,
    assess_model_replacement,
    assess_removal,
    assess_unreadable_model,
)
from kgdb.pipeline.retention import find_legacy_origins, find_retention
from kgdb.pipeline.training_inputs import (
    add_hierarchy,
    check_attributes_are_used,
    parse_training_config,
)
from kgdb.serialization import model_directories
from kgdb.utils import lazy_imports, progress

if TYPE_CHECKING:
    from kgdb.api.predictor import Predictor
    from kgdb.serialization.storage import SavedGraph


@dataclass(frozen=True, kw_only=True)
class Completion:
    """The result of `kgdb.complete`.

    Attributes:
        model: The trained model.
        folder: The model's directory. None after a dry run that saved no model.
        metrics: The evaluation summary, with the `backtest`.
        links: The discovered links, most probable first. Relations that did no better than chance
            in the backtest are omitted, unless `relation` names one.
        links_file: Where the links were written, if requested or if the database is read-only.
        published: What was published. Its `written` is false after a dry run, and if the database
            is read-only.
        effects: The plan's lines on what is removed, replaced or retained.
    """

    model: "Predictor"
    folder: Path | None
    metrics: dict[str, Any]
    links: pl.DataFrame
    links_file: Path | None
    published: db.PublishReport
    effects: tuple[str, ...] = ()


def complete(
    source: object,
    model: str | None = None,
    *,
    uri: str | None = None,
    graph: str | None = None,
    attributes: object = None,
    properties: Iterable[str] | None = None,
    name: str | None = None,
    out: str | os.PathLike[str] | None = None,
    links_file: str | os.PathLike[str] | None = None,
    n: int | None = None,
    per_node: int | None = None,
    search_time: float | None = None,
    links: bool = True,
    vectors: bool = True,
    dry_run: bool = False,
    resume: bool = False,
    confirm: Confirm = False,
    **settings: Any,
) -> Completion:
    """Train and evaluate a model, discover missing links, and publish both to Neo4j.

    Nothing is written to the database until training has succeeded. The stored graph then becomes
    equal to the source plus the triples that updates added from other sources. If the database is
    read-only, the links go to a file.

    Args:
        source: Anything that `kgdb.load` accepts. A database is the destination too.
        model: The model's name, such as "complex". None trains the default pipeline.
        uri: The destination. None selects NEO4J_URI, or else kgdb's own server.
        graph: As in `kgdb.load`. It also names the stored graph.
        attributes: As in `kgdb.load`.
        properties: As in `kgdb.load`.
        name: The model's name, in the database and for `kgdb.open`. Defaults to the graph's.
        out: The model's directory. Defaults to one in kgdb's home, named after the model.
        links_file: A file to write the links to as well.
        n: The number of links to discover, as in `Predictor.discover`.
        per_node: The number of links to discover from each node.
        search_time: The time limit of discovery, in seconds.
        links: Whether to publish PREDICTED relationships.
        vectors: Whether to publish the vectors and their index.
        dry_run: Whether to only show the plan. A dry run writes only `out` and `links_file`, and
            replaces neither.
        resume: Whether to continue from the checkpoint in the model's directory.
        confirm: True, or a callback that receives a warning and returns whether to proceed. It is
            required to remove over 10% of the stored graph or of the saved model's triples, to
            discard an unpublished update, and to write to a database that only NEO4J_URI selects.
        **settings: The other keywords of `kgdb.train`.

    Returns:
        The model, its metrics, the links and the publication report.

    Raises:
        InputError: The source, a setting or an output is unusable, or confirmation is missing.
        DatabaseError: The database cannot be reached, or a write failed.
        TrainingError: Training diverged.
        Interrupted: Ctrl-C during training. This `KeyboardInterrupt` holds the best model so far.
    """
    source_uri = get_database_uri(source)
    if source_uri and uri and uri != source_uri:
        raise InputError("A database that is the source is the destination too. Omit --uri.")
    links_path = Path(links_file).expanduser() if links_file else None
    if links_path:
        inputs = [source, attributes, settings.get("recipe")]
        outputs.check_table_output(links_path, inputs, dry_run=dry_run)
    settings |= {"graph": graph, "attributes": attributes, "properties": properties}
    config = parse_training_config(model, settings)
    with ExitStack() as stack:
        loaded = stack.enter_context(open_source(source, config.source_options, fallback_name=name))
        options = PublishOptions(
            name=name or loaded.graph.name,
            graph=loaded.graph.name,
            n=n,
            per_node=per_node,
            search_time=search_time,
            links=links,
            vectors=vectors,
            dry_run=dry_run,
        )
        directory = (
            Path(out).expanduser()
            if out
            else model_directories.get_named_model_directory(options.name)
        )
        if out or not dry_run:
            model_directories.check_writable(directory)
        database = stack.enter_context(_connect_while_importing(source_uri or uri))
        from kgdb.api.training import open_training_run
        from kgdb.pipeline.training_run import holds_finished_model
        from kgdb.serialization.storage import read_saved_graph

        saved = read_saved_graph(directory)
        has_model = (directory / model_directories.MANIFEST_NAME).exists()
        is_new_output = not has_model or (resume and not holds_finished_model(directory))
        output_directory = directory if not dry_run or (out and is_new_output) else None
        is_implicit_name = not (name or out or database.is_local)
        if output_directory and saved and loaded.graph.locator and is_implicit_name:
            _check_same_origin(saved, loaded.graph.origin)
        if config.requests_attributes:
            check_attributes_are_used(config.model, config.overrides)
        publishing.check_name_is_free(database, options.name, options.graph)
        loaded = loaded.bind_database(database, find_legacy_origins(database, loaded.graph, saved))
        is_read_only = not dry_run and database.is_read_only()
        retention = find_retention(database, loaded.graph, saved, needs_import=loaded.needs_import)
        loaded = loaded.add_retention(retention)
        if links_path:
            origins = [origin for info in db.list_graphs(database) for origin in info.origins]
            changes = [*retention.changes, *(saved.changes if saved else ())]
            origins += [change.origin for change in changes]
            outputs.check_output(links_path, [loaded.graph, *origins])
        training_graph, overrides = add_hierarchy(
            loaded.build_training_graph(database), loaded.source, config.model, config.overrides
        )
        config = replace(config, overrides=overrides, source_options=SourceOptions())

        version = loaded.get_version(database)
        removal = Impact() if is_read_only else _assess_source_removal(database, loaded)
        model_impact = Impact(retention.describe())
        if saved:
            model_impact += assess_model_replacement(saved, training_graph, retention)
        elif has_model:
            model_impact += assess_unreadable_model(directory)
        # Training needs the memory.
        del saved
        warnings = (removal + model_impact).warnings
        if is_read_only:
            require_confirmation(warnings, confirm)
        elif not dry_run:
            action = publishing.describe_publication(
                options.name, options.graph, links=links, vectors=vectors
            )
            if loaded.needs_import:
                action = f"load the source as the graph {options.graph!r}, and {action}"
            authorize_write(database, action, confirm, warnings)
        elif out and not output_directory:
            progress.note(f"{directory} holds a model, which a dry run does not replace.")

        predictor = stack.enter_context(
            open_training_run(
                training_graph, config, output_directory, resume, options.name, retention.changes
            )
        )
        metrics = predictor.summary()
        discovered = predictor.discover_for_publication(options)
        if links_path:
            write_table(discovered, links_path)
        explained = predictor.explainer.add_evidence_columns(discovered) if options.links else None
        # Neo4j's importer needs the memory.
        predictor.release()

        if not (dry_run or is_read_only) and loaded.get_version(database) != version:
            removal = _confirm_changed_removal(database, loaded, removal, confirm)
        effects = (removal + model_impact).plan_lines
        full_load = plan_full_load(options.graph, partial(loaded.import_graph, database))
        report, predictor.trained_model = publishing.publish_model(
            database,
            predictor.trained_model,
            replace(options, dry_run=dry_run or is_read_only),
            metrics=metrics,
            links=explained,
            graph_write=full_load if loaded.needs_import else None,
            directories=[output_directory] if output_directory else [],
            effects=effects,
            allow_read_only=True,
        )
        if dry_run and warnings:
            progress.note("Without --dry-run, this needs confirmation or --yes.")
        if not (dry_run or report.written):
            links_path = links_path or _write_to_new_file(discovered, options.name)
            progress.note(
                f"The {database} is read-only, or does not let this user write, so nothing was "
                f"published. The links are in {links_path}."
            )
    return Completion(
        model=predictor,
        folder=output_directory,
        metrics=metrics,
        links=discovered,
        links_file=links_path,
        published=report,
        effects=effects,
    )


def _assess_source_removal(database: db.Database, loaded: LoadedSource) -> Impact:
    """Count and describe what importing `loaded` would remove from the stored graph."""
    return assess_removal(loaded.graph.name, loaded.count_removal(database))


def _confirm_changed_removal(
    database: db.Database, loaded: LoadedSource, confirmed: Impact, confirm: Confirm
) -> Impact:
    """Recount the removal, after the stored graph or an RDF source changed during training."""
    removal = _assess_source_removal(database, loaded)
    warnings = removal.warnings
    if warnings and warnings != confirmed.warnings:
        cause = "The model is saved, but the source or the stored graph changed during training."
        require_confirmation([cause, *warnings], confirm, outcome="The database is unchanged.")
    return removal


def _check_same_origin(saved: "SavedGraph", origin: str) -> None:
    """Raise `InputError` if the `saved` model has an origin other than `origin`.

    Protect another database's model: most databases, and so their models, share one name.
    """
    name, saved_origin = saved.directory.name, saved.graph.origin
    if saved_origin and saved_origin != origin:
        raise InputError(
            f"The saved model {name!r} is one of {saved_origin}. Keep the two apart with "
            f"--name ANOTHER_NAME, or replace it with --name {name}."
        )


def _connect_while_importing(uri: str | None) -> db.Database:
    """Connect to the database at `uri` while torch is being imported.

    Overlap the start of a local server with the import of torch, which take seconds each.
    """
    with ThreadPoolExecutor(1) as pool:
        connection = pool.submit(copy_context().run, db.connect, uri)
        lazy_imports.import_without_gc("kgdb.api.training")
        return connection.result()


def _write_to_new_file(links: pl.DataFrame, model_name: str) -> Path:
    """Write `links` to an unused CSV path in the working directory."""
    stem = re.sub(r"[^\w-]", "_", model_name)
    paths = (Path(f"{stem}-links{f'-{number}' if number > 1 else ''}.csv") for number in count(1))
    path = next(path for path in paths if not path.exists())
    write_table(links, path)
    return path
