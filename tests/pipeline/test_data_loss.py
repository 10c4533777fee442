"""`complete`, `update` and `publish` lose no triple by default, and keep no forgotten name."""

import json
import shutil
from functools import partial

import pytest
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st

import kgdb
from kgdb import db
from kgdb.db.catalog import GRAPHS
from kgdb.db.stores import readers, update_marks
from kgdb.db.stores.imported import delta
from kgdb.errors import InputError
from kgdb.graph.changes import Change, get_net_changes, prune_changes
from kgdb.graph.operations import get_named_triples
from kgdb.pipeline import rdf
from kgdb.serialization import model_directories
from kgdb.utils import progress
from tests.toy_data import make_town_triples, read_saved_files

pytestmark = pytest.mark.shared_schema

FAST_SETTINGS = {"model": "distmult", "epochs": 1, "dim": 8, "calibrate": False}
TRIPLES = make_town_triples(48)
NAMESPACE = "http://example.org/"
SECRET = ("secret_entity", "secret_relation", "town1")
ADDED = ("newcomer", "moved_to", "town1")


class Project:
    """A source file in one syntax, and the model directory of `complete`."""

    def __init__(self, directory, suffix, database=None):
        self.directory, self.suffix, self.database = directory, suffix, database
        self.model_directory = directory / "model"
        self.source = self.write(TRIPLES)

    def write(self, triples, stem="shop"):
        path = self.directory / f"{stem}.{self.suffix}"
        lines = [",".join(triple) for triple in triples]
        if self.suffix == "ttl":
            # Each file has another prefix for the same namespace.
            lines = [f"@prefix {stem}: <{NAMESPACE}> ."]
            lines += [" ".join(f"{stem}:{name}" for name in triple) + " ." for triple in triples]
        path.write_text("\n".join([*lines, ""]))
        return path

    def complete(self, **options):
        defaults = {"out": self.model_directory, "n": 3, "vectors": False, "links": False}
        return kgdb.complete(self.source, **defaults | FAST_SETTINGS | options)

    def set_up(self):
        """Reach the state after `complete` without its evaluation, discovery and publication."""
        if self.suffix == "ttl":
            rdf.import_rdf(self.database, self.source, graph="shop")
        else:
            db.load(self.database, kgdb.load(self.source))
        return kgdb.train(self.source, out=self.model_directory, **FAST_SETTINGS)

    def update(self, triples, stem="new", **options):
        return kgdb.update(self.model_directory, self.write(triples, stem), **options)

    def publish(self, **options):
        return kgdb.open(self.model_directory).publish(links=False, vectors=False, **options)

    def read_stored_triples(self, graph="shop"):
        return get_triples(db.read(self.database, graph, with_statistics=False))

    def read_files(self):
        paths = [path for path in self.model_directory.rglob("*") if path.is_file()]
        return {path: path.read_bytes() for path in paths}

    def has_secret(self):
        return any(b"secret" in content for content in self.read_files().values())

    def assert_triples(self, expected):
        assert self.read_stored_triples() == set(expected)
        assert get_triples(kgdb.open(self.model_directory).graph) == set(expected)


def get_triples(graph):
    return {
        tuple(name.removeprefix(NAMESPACE).rpartition(":")[2] for name in triple)
        for triple in get_named_triples(graph).rows()
    }


@pytest.fixture(params=["csv", "ttl"])
def project(request, local_database, tmp_path):
    return Project(tmp_path, request.param, local_database)


@pytest.fixture
def csv_project(local_database, tmp_path):
    return Project(tmp_path, "csv", local_database)


def test_complete_plans_every_removal_and_confirms_a_large_one(project):
    project.complete()
    files, models = project.read_files(), db.list_published_models(project.database)
    project.write(TRIPLES[:150])
    removal = f"{len(TRIPLES) - 150} of {len(TRIPLES)} triples"
    notes, warnings = [], []
    with progress.use_listener(notes.append):
        project.complete(dry_run=True)
    plan = "\n".join(note.text for note in notes if isinstance(note, progress.Note))
    assert f"remove from the stored graph 'shop' what the source lacks: {removal}" in plan
    # The unknown setting would fail at the start of training.
    for confirm in (False, warnings.append):
        with pytest.raises(InputError, match=f"{removal}.*--yes"):
            project.complete(confirm=confirm, unknown_setting=1)
    assert len(warnings) == 1
    assert (project.read_files(), db.list_published_models(project.database)) == (files, models)
    assert project.read_stored_triples() == set(TRIPLES)

    project.complete(confirm=True)
    project.write(TRIPLES[:135])
    assert "15 of 150 triples (10%)" in project.complete().effects[0]
    project.assert_triples(TRIPLES[:135])


def test_complete_confirms_replacing_a_larger_model_without_a_stored_graph(csv_project):
    kgdb.train(csv_project.source, out=csv_project.model_directory, **FAST_SETTINGS)
    csv_project.write(TRIPLES[:150])
    with pytest.raises(InputError, match=r"replace the saved model .* without \d+ of"):
        csv_project.complete()
    assert db.list_graphs(csv_project.database) == []


def test_complete_counts_removed_values_but_not_changed_ones(project):
    def write_ages(count, age):
        rows = [(f"{person:03}", "age", str(age)) for person in range(count)]
        project.write(TRIPLES)
        if project.suffix == "csv":
            return {"attributes": rows, "model": "rules"}
        with project.source.open("a") as file:
            file.writelines(f"shop:{entity} shop:age {value} .\n" for entity, _, value in rows)
        return {}

    project.complete(**write_ages(48, 1))
    effects = project.complete(**write_ages(48, 2)).effects
    assert not any(line.startswith("remove") for line in effects)
    with pytest.raises(InputError, match="47 of 48 attribute values"):
        project.complete(**write_ages(1, 2))


def test_removal_counts_only_the_net_decrease_of_blank_nodes(local_database, tmp_path):
    def write_blank_nodes(count):
        path = tmp_path / "blank.ttl"
        path.write_text(
            "".join(f"<urn:{i}> <urn:has> [ <urn:size> {i} ] .\n" for i in range(count))
        )
        return path

    rdf.import_rdf(local_database, write_blank_nodes(20), graph="g")
    source = rdf.create_quad_source(write_blank_nodes(17), keep_edits=False)
    removal = db.open_store_for_source(local_database, "g", source).count_removal(source)
    assert (removal.triple_count, removal.value_count, removal.entity_count) == (3, 3, 6)


def test_complete_confirms_an_rdf_file_truncated_during_training(
    local_database, tmp_path, monkeypatch
):
    project = Project(tmp_path, "ttl", local_database)
    project.set_up()
    monkeypatch.setattr(kgdb.Predictor, "release", lambda _: project.write(TRIPLES[:150]))
    with pytest.raises(InputError, match="changed during training"):
        project.complete()
    assert project.read_stored_triples() == set(TRIPLES)


@pytest.mark.parametrize("publisher", [None, "same directory", "memory"])
def test_complete_retains_an_update_and_follows_its_source(project, publisher):
    model = project.set_up()
    if publisher == "memory":
        model.update(project.write([ADDED], "new"))
        model.publish(links=False, vectors=False)
    else:
        project.update([ADDED])
    if publisher == "same directory":
        project.publish()
    # The second run retains the update through the marks that the first one wrote.
    for start in (1, 2) if publisher is None else (1,):
        project.write(TRIPLES[start:])
        assert any(line.startswith("keep 1 triples") for line in project.complete().effects)
        project.assert_triples([*TRIPLES[start:], ADDED])


def test_a_retained_triple_leaves_through_its_source_or_a_sync(project):
    project.complete()
    project.update([ADDED, SECRET])
    project.publish()
    for triples in ([*TRIPLES, ADDED], TRIPLES):
        project.write(triples)
        project.complete()
    project.assert_triples([*TRIPLES, SECRET])
    project.update(TRIPLES, "shop", sync=True)
    if project.suffix == "ttl":
        # This removes no RDF triple, but the next `complete` must.
        project.publish()
    project.complete()
    project.assert_triples(TRIPLES)
    assert not project.has_secret()


def test_complete_confirms_only_the_updates_that_it_cannot_retain(csv_project):
    project = csv_project
    project.set_up()
    project.update([*TRIPLES, ADDED], "shop")
    project.write(TRIPLES)
    project.complete()
    project.assert_triples(TRIPLES)

    project.update([*TRIPLES[1:], ADDED], sync=True)
    with pytest.raises(InputError, match="restore 1 triples that an unpublished update removed"):
        project.complete()
    with pytest.raises(InputError, match="drop 1 triples that an unpublished update added"):
        kgdb.complete(project.database.uri, out=project.model_directory, **FAST_SETTINGS)


def test_an_update_survives_a_complete_that_fails_after_training(csv_project, monkeypatch):
    csv_project.set_up()
    csv_project.update([ADDED])
    with monkeypatch.context() as patch:
        patch.setattr(kgdb.Predictor, "discover", None)
        with pytest.raises(TypeError):
            csv_project.complete()
    csv_project.complete()
    csv_project.assert_triples([*TRIPLES, ADDED])


def remove_publication_record(directory, replaced_files=()):
    manifest, files = read_saved_files(directory)
    files.update(replaced_files)
    keys = manifest.keys() - {"published_changes", "checksum", "files"}
    model_directories.write_model_files(directory, {key: manifest[key] for key in keys}, files)


@pytest.mark.parametrize("is_republished", [False, True])
def test_complete_follows_its_source_after_a_legacy_update(csv_project, is_republished):
    project, database = csv_project, csv_project.database
    project.set_up()
    project.update([ADDED])
    project.publish()
    # The released version listed the update's origin as a source, and marked no triple.
    [change] = kgdb.open(project.model_directory).trained_model.changes
    origins = GRAPHS.read_record(database, "shop")["origins"]
    update_marks.clear_update_marks(database, "shop")
    GRAPHS.update_record(database, "shop", origins=[*origins, change.origin])
    remove_publication_record(project.model_directory)
    if is_republished:
        project.publish()
        assert GRAPHS.read_record(database, "shop")["origins"] == origins
    project.write(TRIPLES[1:])
    project.complete()
    project.assert_triples([*TRIPLES[1:], ADDED])


def test_train_confirms_dropping_an_update_or_many_triples(tmp_path):
    project = Project(tmp_path, "csv")
    train = partial(kgdb.train, project.source, out=project.model_directory, **FAST_SETTINGS)
    train()
    project.update([ADDED])
    files = project.read_files()
    with pytest.raises(InputError, match="drop 1 triples that an unpublished update added"):
        train()
    project.write([*TRIPLES[:150], ADDED])
    with pytest.raises(InputError, match=r"replace the saved model .* without \d+ of"):
        train()
    assert project.read_files() == files
    assert get_triples(train(confirm=True).graph) == {*TRIPLES[:150], ADDED}


def test_train_and_complete_confirm_replacing_an_unreadable_model(csv_project):
    project = csv_project
    kgdb.train(project.source, out=project.model_directory, **FAST_SETTINGS)
    max(project.read_files(), key=lambda path: path.stat().st_size).write_bytes(b"damaged")
    train = partial(kgdb.train, project.source, out=project.model_directory, **FAST_SETTINGS)
    for run in (train, project.complete):
        with pytest.raises(InputError, match="replace the unreadable model"):
            run()


def test_publish_applies_a_sync_after_retraining(csv_project):
    project = csv_project
    project.write([*TRIPLES, SECRET])
    project.complete()
    kgdb.train(project.source, out=project.model_directory, **FAST_SETTINGS)
    project.update(TRIPLES, "shop", sync=True)
    project.publish(name="shop")
    project.assert_triples(TRIPLES)


def test_update_refuses_a_directory_that_is_being_trained(tmp_path):
    project = Project(tmp_path, "csv")
    kgdb.train(project.source, out=project.model_directory, **FAST_SETTINGS)
    with (
        FileLock(
            project.model_directory
            / model_directories.CHECKPOINT_DIRECTORY_NAME
            / model_directories.LOCK_NAME
        ),
        pytest.raises(InputError, match="would replace this update"),
    ):
        project.update([ADDED])


def test_neo4j_uri_alone_allows_no_write(csv_project, local_servers, monkeypatch):
    project, database = csv_project, csv_project.database
    [server] = [
        server for server in local_servers.values() if server.owns_address(database._address)
    ]
    for name, value in server.get_environment().items():
        monkeypatch.setenv(name, value)
    # Under another KGDB_HOME, the server is not kgdb's own.
    monkeypatch.setenv("KGDB_HOME", str(project.directory / "home"))
    model = project.complete(dry_run=True).model
    for write in (project.complete, model.publish):
        with pytest.raises(InputError, match=r"confirm=True.*pass uri="):
            write()
    assert db.list_graphs(database) == []
    assert project.complete(uri=database.uri).published.written
    assert project.publish(confirm=True).written
    with db.connect() as implicit:
        for write in (
            lambda: db.load(implicit, model.graph, replace=True),
            lambda: db.unpublish(implicit, "shop"),
            lambda: db.unload(implicit, "shop"),
            lambda: db.query(implicit, "MATCH (n) DETACH DELETE n"),
        ):
            with pytest.raises(InputError, match="NEO4J_URI"):
                write()
        assert db.compute_statistics(implicit).triples == len(TRIPLES)


@pytest.mark.parametrize("suffix", ["csv", "ttl"])
def test_sync_leaves_no_name_in_a_model_that_was_never_published(tmp_path, suffix):
    project = Project(tmp_path, suffix)
    model = kgdb.train(
        project.write([*TRIPLES, SECRET]), out=project.model_directory, **FAST_SETTINGS
    )
    model.save(
        project.model_directory
        / model_directories.CHECKPOINT_DIRECTORY_NAME
        / model_directories.INTERRUPTED_MODEL_DIRECTORY_NAME
    )
    project.update([("secret_of_update", "knows", "001")])
    assert project.has_secret()
    project.update(TRIPLES, sync=True)
    assert not project.has_secret()


def test_publish_removes_forgotten_triples_from_every_stored_graph(csv_project):
    """`load` wrote the graphs, so the model has no record of them."""
    project = csv_project
    project.write([*TRIPLES, SECRET, ("secret_a", "knows", "secret_b")])
    project.set_up()
    db.load(project.database, kgdb.load(project.source, graph="copy"))
    project.update(TRIPLES[1:], "shop", sync=True)
    for name in ("shop", "copy"):
        assert not project.has_secret()
        project.publish(graph=name, name=name)
        graph = db.read(project.database, name, with_statistics=False)
        assert get_triples(graph) == set(TRIPLES[1:])
        assert "secret" not in "".join([*graph.entities, *graph.relations])


def test_publish_scans_no_ids_if_no_entity_is_forgotten(csv_project, monkeypatch):
    csv_project.set_up()
    csv_project.update(TRIPLES[1:], "shop", sync=True)
    monkeypatch.setattr(readers, "iter_entity_ids", None)
    csv_project.publish()
    csv_project.assert_triples(TRIPLES[1:])


def test_publish_removes_the_names_that_an_interrupted_run_left(csv_project, monkeypatch):
    project = csv_project
    project.write([*TRIPLES, SECRET])
    project.set_up()
    project.update(TRIPLES, "shop", sync=True)
    with monkeypatch.context() as patch:
        patch.setattr(delta, "remove_unused_names", None)
        with pytest.raises(TypeError):
            project.publish()
    assert project.read_stored_triples() == set(TRIPLES)
    project.publish()
    graph = db.read(project.database, "shop", with_statistics=False)
    assert "secret" not in "".join([*graph.entities, *graph.relations])


def test_publish_applies_and_hashes_removals_that_are_listed_by_name(csv_project):
    project = csv_project
    project.write([*TRIPLES, SECRET])
    project.set_up()
    project.update(TRIPLES, "shop", sync=True)
    [change] = kgdb.open(project.model_directory).trained_model.changes
    names = dict(zip(("head", "relation", "tail"), ([name] for name in SECRET), strict=True))
    content = json.dumps([change.to_dict() | {"forgotten": names}]).encode()
    remove_publication_record(project.model_directory, {"changes.json": content})
    assert project.has_secret()
    project.publish()
    assert not project.has_secret()
    project.assert_triples(TRIPLES)


def test_train_confirms_reverting_only_unpublished_updates(csv_project):
    project = csv_project
    project.set_up()
    project.update([*TRIPLES[1:], ADDED], sync=True)
    train = partial(kgdb.train, project.source, out=project.model_directory, **FAST_SETTINGS)
    with pytest.raises(InputError, match=r"drop 1 triples.*restore 1 triples"):
        train()
    project.publish()
    assert get_triples(train().graph) == set(TRIPLES)


def test_publish_does_not_record_itself_in_another_model(csv_project):
    project = csv_project
    model = kgdb.train(project.source, out=project.model_directory, **FAST_SETTINGS)
    model.update([ADDED])
    shutil.rmtree(project.model_directory)
    kgdb.train(project.write(TRIPLES, "other"), out=project.model_directory, **FAST_SETTINGS)
    files = project.read_files()
    model.publish(n=1)
    assert project.read_files() == files


@given(st.lists(st.sets(st.sampled_from("abcd")) | st.sampled_from("XY"), max_size=8))
def test_pruned_changes_keep_every_stored_graph_in_step(steps):
    """A set is a sync to those tails, and a letter publishes to that stored graph."""

    def build_graph(tails):
        return kgdb.load([("h", "r", f"tail_{tail}") for tail in {"x", *tails}])

    graph, changes = build_graph("ab"), ()
    stored = dict.fromkeys("XY", (get_named_triples(graph), 0))
    for step in steps:
        if isinstance(step, set):
            old, graph = graph, build_graph(step)
            changes = prune_changes(graph, (*changes, Change.from_graphs(old, graph, "")))
            text = json.dumps([change.to_dict() for change in changes])
            assert not any(f"tail_{tail}" in text for tail in set("abcd") - step)
            changes = [Change.from_dict(fields, salt="") for fields in json.loads(text)]
        else:
            triples, applied_count = stored[step]
            added, forgotten = get_net_changes(graph, changes[applied_count:])
            triples = triples.filter(~forgotten.contains(triples)).vstack(added)
            assert set(triples.rows()) == set(get_named_triples(graph).rows())
            stored[step] = triples, len(changes)
