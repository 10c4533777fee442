import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import rdflib
from typer.testing import CliRunner

import kgdb
from kgdb import cli
from kgdb.errors import InputError, TrainingError
from kgdb.graph.core import REVIEW_SCHEMA, TRIPLE_COLUMNS
from kgdb.graph.operations import get_named_triples
from kgdb.serialization import model_directories
from kgdb.updating import updates
from tests.toy_data import make_town_triples, read_saved_files

TRIPLES = make_town_triples(240)
NEW_ENTITY_TRIPLES = [
    triple
    for town in range(12)
    for triple in (
        (f"new{town}", "knows", f"{town:03}"),
        (f"{town + 12:03}", "knows", f"new{town}"),
        (f"new{town}", "citizen_of", f"country{town % 4}"),
    )
]


@pytest.fixture(scope="module")
def trained_complex():
    return kgdb.train(TRIPLES, "complex", epochs=15, dim=32, calibrate=False).trained_model


@pytest.fixture
def model_directory(trained_complex, tmp_path):
    kgdb.Predictor(trained_complex).save(tmp_path / "m")
    return tmp_path / "m"


def get_split_triples(model, name):
    graph = model.trained_model.holdout.graph
    return set(get_named_triples(graph, graph.get_triples(name)).rows())


def build_split_graph(**triples):
    rows = [(*triple, name) for name, rows in triples.items() for triple in rows]
    return kgdb.Graph.from_frame(
        pl.DataFrame(rows, [*TRIPLE_COLUMNS, "split"], orient="row"), name="new"
    )


def build_reviewed_graph(triples, *reviews):
    return kgdb.load(triples).with_reviews(pl.DataFrame(list(reviews), REVIEW_SCHEMA, orient="row"))


def read_files(model_directory):
    return {path.name: path.read_bytes() for path in model_directory.iterdir()}


def test_update_embeds_new_entities_and_preserves_old_vectors(model, trained_pipeline):
    vectors, tests = model.vectors, get_split_triples(model, "test")
    model.predict(head="001", relation="knows")
    report = model.update(NEW_ENTITY_TRIPLES)
    assert (report.new_entities, report.moved_entities, report.before_learning) == (12, 0, None)
    assert np.array_equal(model.vectors[: len(vectors)], vectors)
    predictions = model.predict_many(
        [{"head": f"new{t}", "relation": "lives_in"} for t in range(12)], 1
    )
    assert (predictions["tail"] == [f"town{town}" for town in range(12)]).sum() >= 11
    assert get_split_triples(model, "test") == tests
    assert model.evaluate()["beats_popularity"]
    assert len(model.discover(5)) == 5
    assert len(trained_pipeline.holdout.source.entities) == len(vectors)


def test_update_learns_new_relation(model, tmp_path):
    born = [(f"{person:03}", "born_in", f"town{person % 12}") for person in range(240)]
    assert model.update(born[:200]).new_relations == 1
    model.save(tmp_path)
    model = kgdb.open(tmp_path)
    predictions = model.predict_many([{"head": h, "relation": r} for h, r, _ in born[200:]], 1)
    assert len(set(predictions.select(TRIPLE_COLUMNS).rows()) & set(born)) >= 36


def test_sync_remaps_rule_relation_ids():
    model = kgdb.train(TRIPLES, "rules", epochs=1, calibrate=False)
    before = set(model.rules(999, relation="lives_in", constants=False)["rule"])
    source = [triple for triple in TRIPLES if triple[1] != "citizen_of"]
    source += [(h, "born_in", t) for h, r, t in TRIPLES if r == "lives_in"] + [("001", "is", "001")]
    model.update(source, sync=True, confirm=True)
    after = set(model.rules(999, relation="lives_in", constants=False)["rule"])
    assert after == {rule for rule in before if "citizen_of" not in rule} != set()
    assert "born_in(X, Y) <- lives_in(X, Y)" in model.rules(999, relation="born_in")["rule"]


def test_update_ranks_new_triples_before_learning(trained_complex):
    model, triple = kgdb.Predictor(trained_complex), ("001", "lives_in", "town6")

    before, report = model.check([triple])["score"][0], model.update([triple, *NEW_ENTITY_TRIPLES])
    assert (report.before_learning["facts"], report.moved_entities) == (1, 2)
    assert report.before_learning["hits@1"] < 1
    assert model.check([triple])["score"][0] > before + 0.5


def test_update_never_trains_on_test_triples(trained_complex):
    def update_with_test_triple(test_triple):
        model = kgdb.Predictor(trained_complex)
        model.update(
            build_split_graph(
                train=NEW_ENTITY_TRIPLES + TRIPLES[1:], test=[test_triple, TRIPLES[0]]
            )
        )
        return model

    one, other = (
        update_with_test_triple(("new1", "lives_in", town)) for town in ("town1", "town7")
    )
    for state in ("evaluation_scorer", "serving_scorer"):
        vectors = (
            getattr(model.trained_model, state).embedding.entity_vectors for model in (one, other)
        )
        assert np.array_equal(*vectors)
    old = get_split_triples(kgdb.Predictor(trained_complex), "test")
    assert get_split_triples(one, "test") == old | {("new1", "lives_in", "town1")}


def test_update_keeps_leaked_triples_out_of_evaluation():
    # Only a relation that is partly symmetric has leaked triples.
    triples = [
        triple
        for index, triple in enumerate(make_town_triples(240))
        if triple[1] != "knows" or triple[0] < triple[2] or index % 3 == 0
    ]
    model = kgdb.train(triples, "complex", epochs=1, dim=8, calibrate=False)
    before = model.evaluate()["facts"]
    examples = len(model.trained_model.holdout.calibration_triples)
    assert before < len(get_split_triples(model, "test"))
    model.update(build_split_graph(test=[("001", "lives_in", "town7")]))
    assert model.evaluate()["facts"] == before + 1
    assert len(model.trained_model.holdout.calibration_triples) == examples


def test_update_learns_reviews_and_sync_preserves_them(trained_complex):
    model = kgdb.Predictor(trained_complex)
    wrong = model.predict(head="001", relation="knows", k=1).row(0, named=True)
    link, right = (
        tuple(wrong[part] for part in TRIPLE_COLUMNS),
        min(get_split_triples(model, "test")),
    )
    assert (
        model.update(build_reviewed_graph(TRIPLES, (*link, False), (*right, True))).rejected_links
        == 1
    )
    assert model.check([link])["score"][0] < wrong["score"] - 0.5
    assert right in get_split_triples(model, "train")
    assert not model.update([triple for triple in TRIPLES if triple != right], sync=True).changed
    model.update([link])
    assert model.graph.get_reviews().rows() == [(*right, True)]


def test_update_merges_labels_types_and_attributes(trained_complex):
    def build_annotated_graph(triples, entity):
        graph = replace(kgdb.load(triples), entity_labels={entity: entity.upper()})
        rows = pl.DataFrame({"entity": [entity], "type": "T", "name": "size", "value": "3"})
        return graph.with_types(rows).with_attributes(rows.drop("type"))

    model = kgdb.Predictor(trained_complex)
    assert model.update(build_annotated_graph(TRIPLES, "town1")).moved_entities == 0
    model.update(build_annotated_graph(NEW_ENTITY_TRIPLES, "new1"))
    model.update(
        [triple for triple in TRIPLES + NEW_ENTITY_TRIPLES if "000" not in triple], sync=True
    )
    assert model.graph.entity_labels == {"town1": "TOWN1", "new1": "NEW1"}
    for rows in (model.graph.get_named_types(), model.graph.literals()):
        assert rows["entity"].to_list() == ["town1", "new1"]


def test_update_matches_rdf_relations_by_iri():
    def rdf(triples, prefix, namespace="http://example.org/"):
        text = "".join(f"<urn:{h}> {prefix}:{r} <urn:{t}> .\n" for h, r, t in triples)
        return rdflib.Graph().parse(data=f"@prefix {prefix}: <{namespace}> .\n{text}")

    model = kgdb.train(
        rdf(make_town_triples(36), "ex"), "distmult", epochs=1, dim=8, calibrate=False
    )
    assert model.update(rdf(NEW_ENTITY_TRIPLES, "other")).new_relations == 0
    assert model.update(rdf(NEW_ENTITY_TRIPLES, "ex", "http://example.com/")).new_relations == 2


@pytest.mark.parametrize("sync", [False, True])
def test_update_without_changes_writes_nothing(model_directory, sync):
    before = read_files(model_directory)
    assert not kgdb.update(model_directory, TRIPLES, sync=sync).changed
    assert read_files(model_directory) == before


def test_sync_confirms_large_removal(model_directory, tmp_path):
    source, before = tmp_path / "less.csv", read_files(model_directory)
    source.write_text("".join(f"{','.join(triple)}\n" for triple in TRIPLES[300:]))
    arguments = ["update", str(model_directory), str(source), "--sync"]
    with pytest.raises(InputError, match=r"lacks 300 of .* --yes"):
        CliRunner().invoke(cli.app, arguments, catch_exceptions=False)
    with pytest.raises(InputError, match="none of the model's"):
        kgdb.update(model_directory, NEW_ENTITY_TRIPLES, sync=True, confirm=True)
    assert read_files(model_directory) == before
    report = json.loads(CliRunner().invoke(cli.app, [*arguments, "--yes", "--json"]).stdout)
    assert report["forgotten_facts"] == 300
    assert set(get_named_triples(kgdb.open(model_directory).graph).rows()) == set(TRIPLES[300:])
    source.write_text("001,knows,002\n")
    assert "Added 1 facts" in CliRunner().invoke(cli.app, arguments[:3]).stdout


def test_failed_update_leaves_model_unchanged(model_directory, monkeypatch):
    def fail(*_):
        raise TrainingError("failed")

    model, before = kgdb.open(model_directory), read_files(model_directory)
    vectors = model.vectors
    monkeypatch.setattr(updates, "build_update_report", fail)
    for update in (model.update, lambda source: kgdb.update(model_directory, source)):
        with pytest.raises(TrainingError):
            update([("001", "knows", "002"), *NEW_ENTITY_TRIPLES])
    assert read_files(model_directory) == before
    assert np.array_equal(model.vectors, vectors)


def test_concurrent_updates_keep_all_triples(model_directory):
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda first: kgdb.update(model_directory, NEW_ENTITY_TRIPLES[first::3]), range(3)
            )
        )
    assert set(get_named_triples(kgdb.open(model_directory).graph).rows()) == {
        *TRIPLES,
        *NEW_ENTITY_TRIPLES,
    }


def test_update_accepts_format_1(model_directory):
    manifest, files = read_saved_files(model_directory)
    kept = {key: manifest[key] for key in ("name", "relation", "model", "settings", "history")}
    model_directories.write_model_files(model_directory, kept | {"format": 1}, files)
    assert kgdb.update(model_directory, NEW_ENTITY_TRIPLES).new_entities == 12
    assert "new3" in kgdb.open(model_directory).entities
