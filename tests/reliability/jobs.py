"""The commands that write, each with its initial state and its invariants under interruption."""

import shutil
from functools import cached_property

import kgdb
from kgdb import db
from kgdb.errors import KgdbError
from kgdb.graph.operations import get_named_triples
from tests.stored import dumps
from tests.toy_data import make_town_triples

from . import commands

TRAINING_SETTINGS = {"dim": 8, "epochs": 3, "calibrate": False}
LINK_OPTION = ["-n", 30]
CREATE_USER_DATA = """
MATCH (e:Entity {id: '001'})-[f:lives_in]->()
SET e.embedding = [1.0], f.since = 1999
CREATE (:Mine {name: 'mine'})-[:LIKES {much: true}]->(e)"""
READ_USER_DATA = """
MATCH (mine:Mine)-[likes:LIKES]->(e)-[f:lives_in]->()
RETURN mine.name, likes.much, e.embedding, f.since"""


class JobFixtures:
    """Two source files and three models: `old`, `retrained`, and `updated` from `old`."""

    def __init__(self, directory):
        self.directory = directory
        old, new = (
            make_town_triples(48),
            [triple for triple in make_town_triples(60) if "002" not in triple],
        )
        self.sources = {
            "old": old,
            "new": sorted({*new, *(row for row in old if "002" not in row)}),
        }
        for name, triples in self.sources.items():
            (directory / f"{name}.csv").write_text("".join(f"{','.join(row)}\n" for row in triples))
        for seed, name in enumerate(["old", "retrained"]):
            model = kgdb.train(
                directory / "old.csv", "complex", graph="g", seed=seed, **TRAINING_SETTINGS
            )
            model.save(directory / name)

    @cached_property
    def published(self):
        """A dump of a database with the old graph, the old model and user data."""
        with db.connect() as database:
            dumps.restore(database, dumps.EMPTY)
            kgdb.open(self.directory / "old").publish(name="m", n=LINK_OPTION[1])
            # Only a published model lists the triples that an update removes.
            shutil.copytree(self.directory / "old", self.directory / "updated")
            kgdb.update(self.directory / "updated", self.directory / "new.csv", sync=True)
            database.write(CREATE_USER_DATA)
            return dumps.create_dump(database)


class Job:
    """A command under test. The constructor records a run without faults as the baseline.

    Subclasses define `arguments`, `reset`, `read_visible_state` (what a reader observes) and
    `read_full_state` (everything that the command leaves behind).
    """

    # Permitted visible states other than `before` and `after`.
    intermediate_states = ()
    # Substring of the error that is expected if another process does or did the same work.
    redundant_error = None

    def __init__(self, fixtures):
        self.fixtures = fixtures
        self.reset()
        self.before = self.read_visible_state()
        self.baseline = commands.run_command(*self.arguments)
        self.after, self.expected_state = self.read_visible_state(), self.read_full_state()
        assert self.before != self.after

    def assert_consistent(self):
        visible = self.read_visible_state()
        assert visible in (self.before, self.after, *self.intermediate_states), visible

    def assert_completed(self, *results):
        for result in results:
            is_redundant = self.redundant_error and self.redundant_error in result.output
            assert result.exit_code == 0 or is_redundant, result.output
        state = self.read_full_state()
        assert state == self.expected_state, set(map(str, state)) ^ set(
            map(str, self.expected_state)
        )


class DirectoryJob(Job):
    # Parent of the model directory. Defaults to the directory of the fixtures.
    output_parent = None

    @property
    def directory(self):
        return (self.output_parent or self.fixtures.directory) / "model"

    def reset(self):
        shutil.rmtree(self.directory, ignore_errors=True)
        shutil.copytree(self.fixtures.directory / "old", self.directory)
        (self.directory / "notes.txt").write_text("mine")

    def read_visible_state(self):
        assert (self.directory / "notes.txt").read_text() == "mine"
        model = kgdb.open(self.directory)
        return get_named_triples(model.graph).rows(), model.vectors.tolist()

    def read_full_state(self):
        prefixes = [path.name.partition("-")[0] for path in self.directory.iterdir()]
        return [*self.read_visible_state(), *sorted(prefixes)]


class Train(DirectoryJob):
    redundant_error = "Another run is training"

    @property
    def arguments(self):
        settings = [
            argument for key, value in TRAINING_SETTINGS.items() for argument in (f"--{key}", value)
        ]
        source = self.fixtures.directory / "new.csv"
        return ["train", source, "--model", "complex", "--out", self.directory, *settings]


class Update(DirectoryJob):
    @property
    def arguments(self):
        return ["update", self.directory, self.fixtures.directory / "new.csv", "--sync"]


class DatabaseJob(Job):
    def reset(self):
        dump = self.fixtures.published
        with db.connect() as database:
            dumps.restore(database, dump)

    def read_visible_state(self):
        # The lock is acquired once a killed command's transactions have committed or rolled back.
        with db.connect() as database, database.acquire_writer_lock():
            [user_data] = database.read(READ_USER_DATA)
            assert list(user_data.values()) == ["mine", True, [1.0], 1999]
            try:
                return self.read(database)
            except KgdbError as error:
                if expected_errors := [
                    phrase for phrase in ("is incomplete", "has no model") if phrase in str(error)
                ]:
                    return expected_errors[0]
                raise

    def read(self, database):
        links = database.read(
            "MATCH (m:KgdbModel) "
            "MATCH (h)-[p:PREDICTED {model: m.name, generation: m.generation}]->(t) "
            "RETURN h.id AS head, p.relation, t.id AS tail, p.score"
        )
        vectors = db.query(database, "vectors", {"limit": 999})
        assert len(db.query(database, "similar", {"entity": "001"})) == 10
        # The update removes node 002, which is deleted before the model is published.
        return (
            sorted(tuple(link.values()) for link in links if "002" not in link.values()),
            [row for row in vectors if row["id"] != "002"],
        )

    def read_full_state(self):
        with db.connect() as database:
            return dumps.normalize_dump(dumps.create_dump(database))


class Load(DatabaseJob):
    intermediate_states = ("is incomplete",)

    @property
    def arguments(self):
        return ["load", self.fixtures.directory / "new.csv", "--graph", "g", "--replace"]

    def read(self, database):
        return get_named_triples(db.read(database, "g", with_statistics=False)).rows()


class Publish(DatabaseJob):
    model = "retrained"

    @property
    def model_copy(self):
        """`publish` records itself in the model directory, so each run starts from a copy."""
        return self.fixtures.directory / "copies" / self.model

    def reset(self):
        super().reset()
        shutil.rmtree(self.model_copy, ignore_errors=True)
        shutil.copytree(self.fixtures.directory / self.model, self.model_copy)

    @property
    def arguments(self):
        return ["publish", self.model_copy, "--name", "m", *LINK_OPTION]


class PublishUpdate(Publish):
    model = "updated"


class Unpublish(DatabaseJob):
    intermediate_states, redundant_error = ("is incomplete",), "has no model"
    arguments = ("unpublish", "m")


JOBS = {
    "load": Load,
    "train": Train,
    "publish": Publish,
    "update": Update,
    "publish-update": PublishUpdate,
    "unpublish": Unpublish,
}
