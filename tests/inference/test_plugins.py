"""A new source of evidence needs only its own class and an entry in the registry."""

import json

import numpy as np
import pytest
import torch

import kgdb
from kgdb.errors import InputError
from kgdb.graph.triple_index import TripleIndex
from kgdb.inference.features.base import CandidateBatch, FeatureBlock, FeaturePlugin, LinkReason
from kgdb.inference.features.registry import PLUGIN_CLASSES
from kgdb.inference.features.rules import KERNEL_FEATURES
from kgdb.rules.kernels import rule_features

# Only the names show who owns which car. Nobody owns the last car yet.
CAR_COUNT = 300
TRIPLES = [
    *((f"person {i}", "owns", f"car {i}") for i in range(CAR_COUNT - 1)),
    *((f"person {i}", "lives_in", f"town-{i % 7}") for i in range(CAR_COUNT)),
    *((f"car {i}", "colour", f"colour-{i // 60}") for i in range(CAR_COUNT)),
]
UNLINKED_PERSON, UNLINKED_CAR = f"person {CAR_COUNT - 1}", f"car {CAR_COUNT - 1}"


class NameMatchFeatures(FeaturePlugin):
    """Pairs each entity with the other one whose name ends in the same word."""

    name, feature_names, candidate_count = "names", ("names.same_last_word",), 1

    def __init__(self, partners):
        self.partners = np.array(partners)

    @classmethod
    def from_graph(cls, graph):
        partners, first_ids = [-1] * len(graph.entities), {}
        for entity, name in enumerate(graph.entities):
            if (other := first_ids.setdefault(name.split()[-1], entity)) != entity:
                partners[entity], partners[other] = other, entity
        return cls(partners)

    @classmethod
    def fit(cls, context):
        return cls.from_graph(context.holdout.graph)

    @classmethod
    def load(cls, files, graph, known_triples):
        return cls(json.loads(files["partners.json"].read_bytes()))

    def export_files(self):
        return {"partners.json": json.dumps(self.partners.tolist()).encode()}

    def bind_triples(self, graph, known_triples):
        return self

    def update(self, context):
        return self.from_graph(context.holdout.graph)

    def propose_candidates(self, batch):
        batch.add_candidates(self.partners[batch.anchors, None])

    def compute_features(self, batch):
        is_partner = batch.candidates == self.partners[batch.anchors, None]
        return [FeatureBlock(self.feature_names, torch.from_numpy(is_partner).float()[..., None])]

    def explain_link(self, head, relation, tail, max_count):
        return [LinkReason("Both names end in the same word.")] * int(self.partners[head] == tail)


class InapplicableFeatures(NameMatchFeatures):
    name = "inapplicable"

    @classmethod
    def fit(cls, context):
        return None


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    directory, plugins = tmp_path_factory.mktemp("model"), [InapplicableFeatures, NameMatchFeatures]
    PLUGIN_CLASSES.extend(plugins)
    try:
        yield kgdb.train(TRIPLES, epochs=2, dim=8, calibrate=False, out=directory), directory
    finally:
        del PLUGIN_CLASSES[-len(plugins) :]


def predict_car(model, person, **options):
    return model.predict(head=person, relation="owns", k=1, **options)["tail"].item()


def test_plugin_is_selected_and_determines_predictions(saved_model):
    model, _ = saved_model
    assert model.parts[-3:] == ["rules", "names", "reranker"]
    assert predict_car(model, UNLINKED_PERSON) == UNLINKED_CAR


def test_open_restores_plugin_state(saved_model):
    model, directory = saved_model
    opened, queries = kgdb.open(directory), (model.entities, ["owns"] * len(model.entities))
    assert opened.parts == model.parts
    assert opened.score_tails(*queries) == pytest.approx(model.score_tails(*queries), abs=1e-3)


def test_open_names_unregistered_plugin(saved_model, monkeypatch):
    monkeypatch.setattr(NameMatchFeatures, "name", "renamed")
    with pytest.raises(InputError, match=r"'names'.*Upgrade kgdb"):
        kgdb.open(saved_model[1])


def test_update_and_inductive_inference_reach_plugin(saved_model):
    model = kgdb.open(saved_model[1])
    model.update([("car 1000", "colour", "colour-1"), ("car 2000", "colour", "colour-2")])
    edges = [("person 2000", "lives_in", "town-3")]
    assert predict_car(model, "person 2000", edges=edges) == "car 2000"
    model.update([("person 1000", "lives_in", "town-3")])
    assert predict_car(model, "person 1000") == "car 1000"


def test_explain_includes_plugin_reasons(saved_model):
    model, _ = saved_model
    explanation = model.explain(UNLINKED_PERSON, "owns", UNLINKED_CAR)
    assert "same word" in explanation.text
    assert [reason["rule"] for reason in explanation.reasons].count(None) == 1
    assert "same word" not in model.explain(UNLINKED_PERSON, "owns", "car 0").text


def test_add_candidates_skips_padding_duplicates_and_known_answers():
    graph = kgdb.load([("a", "r", "b"), ("c", "r", "d"), ("e", "r", "f")])
    a, b, c, d, e, f = map(graph.entities.index, "abcdef")
    candidates, index = np.array([[c, -1, -1]], np.int32), TripleIndex(graph, graph.triples)
    batch = CandidateBatch(np.array([a]), np.array([0]), index, candidates)
    batch.add_candidates(np.array([[b, -1, c, d, d, e, f]]))
    assert candidates.tolist() == [[c, d, e]]


@pytest.mark.parametrize(
    ("names", "expected"), [(("a", "b"), [0, 1]), (("c", "a"), [2, 0]), (("b",), [1])]
)
def test_select_features_returns_columns_by_name(names, expected):
    block = FeatureBlock(("a", "b", "c"), torch.arange(3).view(1, 1, 3))
    assert block.select_features(names).flatten().tolist() == expected


def test_rule_feature_names_match_kernel_columns():
    columns = {
        "path.top_precision_1": rule_features.TOP_PRECISION,
        "path.max_precision_length_1": rule_features.MAX_PRECISION_BY_LENGTH,
        "path.precision_sum_length_1": rule_features.PRECISION_SUM_BY_LENGTH,
        "path.rule_count": rule_features.PATH_RULE_COUNT,
        "path.walk_weighted_precision": rule_features.WALK_WEIGHTED_PRECISION,
        "path.weight_sum": rule_features.RULE_WEIGHT_SUM,
        "constant.anchor_edge.max_confidence": rule_features.ANCHOR_EDGE_RULES,
        "constant.anchor_role.max_confidence": rule_features.ANCHOR_ROLE_RULES,
        "constant.candidate_predicate.max_confidence": rule_features.CANDIDATE_PREDICATE_RULES,
        "proximity.edge_count": rule_features.PROXIMITY,
        "candidate.relation_degree": rule_features.TABLE_COLUMN_COUNT,
        "candidate.is_anchor": rule_features.RULE_FEATURE_COUNT - 1,
    }
    assert {name: KERNEL_FEATURES.index(f"rules.{name}") for name in columns} == columns
