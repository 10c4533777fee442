from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import kgdb
from kgdb import db
from kgdb.errors import InputError
from kgdb.graph import SPLITS
from kgdb.graph.hierarchy import LABEL_RELATION
from tests.db.helpers import (
    dump_database,
    is_interrupted,
    make_graph_from_rows,
    make_publication,
    make_random_graph,
    query_scalar,
)
from tests.hierarchies import (
    HIERARCHY_RELATION_NAMES,
    NON_HIERARCHY_RELATION_NAMES,
    make_diamond_chain,
    make_random_hierarchy,
    summarize_hierarchy,
    summarize_with_networkx,
)

pytestmark = pytest.mark.shared_schema


def summarize_with_cypher(database):
    def run_query(name):
        return db.query(database, name, {"graph": "g"})

    def read_pairs(name, column):
        return sorted((row["id"], ancestor) for row in run_query(name) for ancestor in row[column])

    members = run_query("concepts-and-instances")
    return {
        "concepts": sorted(row["id"] for row in members if row["role"] == "concept"),
        "instances": sorted(row["id"] for row in members if row["role"] == "instance"),
        "roots": [row["id"] for row in run_query("concept-roots")],
        "depths": {row["id"]: row["depth"] for row in run_query("concept-depths")},
        "cycles": [row["concepts"] for row in run_query("concept-cycles")],
        "subclass_closure": read_pairs("subclass-closure", "superclasses"),
        "instance_closure": read_pairs("instance-closure", "concepts"),
    }


def test_hierarchy_queries_match_in_memory_and_networkx(database):
    """Uses 40 random hierarchies and 2 ** 60 paths, beside data that must be ignored."""
    triples = [
        *make_diamond_chain(60),
        *(triple for seed in range(40) for triple in make_random_hierarchy(seed)),
    ]
    triples += [(":Toy", "P279", "l1")]
    graph = kgdb.load(triples, graph="g")
    db.load(database, graph)
    db.load(database, make_graph_from_rows("l0 P279 elsewhere", name="other"))
    links = make_publication(graph).links.with_columns(relation=pl.lit("P279"))
    db.publish(database, make_publication(graph, links=links))
    database.write(
        "MATCH (a {graph: 'g', id: 'l0'}), (b {graph: 'other', id: 'l0'}), (c {id: 'r9'}), "
        "(foot {id: 'foot'}), (twin {id: 'l60'}) SET foot:Toy:`Odd ``one`, c:Toy, b:Foreign "
        "CREATE (a)-[:P279]->(b)-[:P279]->(c), (a)-[:P31]->(b), (foot)-[:P31]->(twin), "
        "(a)-[:P279]->(:Entity {graph: 'g', id: 'mine'})-[:P279]->(c)"
    )
    labels = [("foot", ":Toy"), ("foot", ":Odd `one"), ("r9", ":Toy")]

    expected = summarize_with_networkx(
        [*triples, *((node, "P31", label) for node, label in labels)]
    )
    assert len(expected["cycles"]) > 10
    assert summarize_with_cypher(database) == expected
    hierarchy = db.read_hierarchy(database, "g")
    assert summarize_hierarchy(hierarchy) == expected
    labelled = [*triples, *((node, LABEL_RELATION, label) for node, label in labels)]
    assert_frame_equal(hierarchy.edges, kgdb.hierarchy(labelled).edges)
    flat_depths = db.query(database, "concept-depths", {"graph": "g", "instance_of": "P279"})
    assert {row["depth"] for row in flat_depths} == {0}
    for node in ["foot", "r9", *hierarchy.concepts[:30]]:
        rows = db.query(database, "siblings", {"graph": "g", "entity": node})
        assert [(row["sibling"], row["parent"], row["kind"]) for row in rows] == hierarchy.siblings(
            node
        ).rows()


def test_hierarchy_query_recognizes_same_relation_names(database):
    relations = [
        *NON_HIERARCHY_RELATION_NAMES,
        *HIERARCHY_RELATION_NAMES["subclass_of"],
        *HIERARCHY_RELATION_NAMES["instance_of"],
    ]
    db.load(database, kgdb.load([("a", relation, "b") for relation in relations]))
    assert db.query(database, "hierarchy-relations") == [HIERARCHY_RELATION_NAMES]


def test_explicit_relations_and_splits_match_in_memory(local_database):
    graph = make_random_graph()
    graph = replace(graph, relations=[row.replace("edge", "PREDICTED") for row in graph.relations])
    db.load(local_database, graph)
    assert db.read_hierarchy(local_database).edges.is_empty()
    local_database.write(
        "MATCH (h)-[:many {split: 'test'}]->(t) CREATE (h)-[:many]->(t) SET h:NotNamed"
    )
    relation_options = {"instance_of": "to one,PREDICTED", "subclass_of": ["Many to many"]}
    for split in (None, *SPLITS):
        hierarchy = kgdb.hierarchy(local_database.uri, **relation_options, split=split)
        expected = kgdb.hierarchy(graph, **relation_options, split=split)
        assert_frame_equal(hierarchy.edges, expected.edges)
        assert hierarchy.labels == expected.labels


def test_hierarchy_accepts_labels_and_user_relationships(local_database):
    db.load(local_database, make_graph_from_rows("a likes b"))
    local_database.write("MATCH (a {id: 'a'}), (b {id: 'b'}) CREATE (b)-[:UNDER]->(a) SET a:Top")
    hierarchy = db.read_hierarchy(local_database, instance_of=LABEL_RELATION, subclass_of="UNDER")
    assert hierarchy.edges.rows() == [
        ("a", LABEL_RELATION, ":Top", "instanceOf"),
        ("b", "UNDER", "a", "subClassOf"),
    ]
    [row] = db.query(local_database, "subclass-closure", {"subclass_of": "UNDER"})
    assert (row["id"], row["superclasses"]) == ("b", ["a"])
    with pytest.raises(InputError, match=r"no relation 'UNDR'. Did you mean 'UNDER'"):
        db.query(local_database, "concept-roots", {"subclass_of": "UNDR"})


def make_publication_with_balls(graph, seed=0):
    """Every other entity is a concept, and so is a label."""
    publication = make_publication(graph, seed=seed, dimensions=3, comparator="l2")
    centres = np.vstack([publication.vectors[::2], np.zeros((1, 3), np.float32)])
    balls = {
        "concept": [*graph.entities[::2], ":Label"],
        "centre": centres.tolist(),
        "radius": [*np.random.default_rng(seed).uniform(0, 4, len(centres) - 1), 50],
    }
    return replace(publication, concepts=pl.DataFrame(balls))


def assert_containing_concepts(database, publication, entity):
    names, centres, radii = (np.array(column.to_list()) for column in publication.concepts)
    distances = np.linalg.norm(
        centres - publication.vectors[publication.entities.index(entity)], axis=1
    )
    inside = (distances + radii[names == entity].sum() <= radii) & (names != entity)
    order = [i for i in np.argsort(distances - radii) if inside[i]]
    rows = db.query(database, "containing-concepts", {"entity": entity})
    assert [row["concept"] for row in rows] == names[order].tolist()
    assert [row["distance"] for row in rows] == pytest.approx(distances[order])
    assert 0 < len(rows) < len(names) - 1


def test_containing_concepts_matches_numpy(database):
    graph = make_random_graph()
    db.load(database, graph)
    before, publication = dump_database(database), make_publication_with_balls(graph)
    assert db.publish(database, publication).concepts == len(publication.concepts)
    for entity in graph.entities[:12]:
        assert_containing_concepts(database, publication, entity)
    db.unpublish(database, "m")
    assert dump_database(database) == before


def test_concept_balls_switch_with_generation(local_database):
    graph = make_random_graph()
    db.load(local_database, graph)
    old, new = make_publication_with_balls(graph), make_publication_with_balls(graph, seed=1)
    db.publish(local_database, old)
    assert is_interrupted(local_database, 4, lambda: db.publish(local_database, new))
    ball_count_query = "RETURN COUNT { (:KgdbModelConcept) }"
    assert query_scalar(local_database, ball_count_query) == 2 * len(old.concepts)
    assert_containing_concepts(local_database, old, "e1")
    db.publish(local_database, new)
    assert query_scalar(local_database, ball_count_query) == len(new.concepts)
    assert_containing_concepts(local_database, new, "e1")
    db.unload(local_database, "g")
    assert dump_database(local_database) == [
        row for row in dump_database(local_database) if "LOOKUP" in row
    ]


def test_model_without_concept_count_remains_usable(local_database):
    graph = make_random_graph()
    db.load(local_database, graph)
    db.publish(local_database, make_publication(graph))
    local_database.write("MATCH (m:KgdbModel) REMOVE m.concepts")
    assert db.query(local_database, "models")[0]["concepts"] == 0
    with pytest.raises(InputError, match="has no concept balls"):
        db.query(local_database, "containing-concepts", {"entity": "e1"})
    db.publish(local_database, make_publication_with_balls(graph))
    assert_containing_concepts(local_database, make_publication_with_balls(graph), "e1")


def test_invalid_concept_balls_change_nothing(local_database):
    graph = make_graph_from_rows("a r b", "b r c", "c r d", "d r e", "e r f")
    db.load(local_database, graph)
    before, valid = dump_database(local_database), make_publication_with_balls(graph)
    invalid_columns = {
        "differ in length": pl.col("centre").list.head(2),
        "centres that are not finite": pl.col("centre") / 0,
        "radii": -pl.col("radius"),
        "missing or duplicate concept": pl.lit("e1").alias("concept"),
    }
    for message, change in invalid_columns.items():
        with pytest.raises(InputError, match=message):
            db.publish(local_database, replace(valid, concepts=valid.concepts.with_columns(change)))
    assert dump_database(local_database) == before
