"""Loading PyKEEN's objects, which stand-ins with the attributes of PyKEEN 1.11 represent."""

from types import SimpleNamespace

import pytest
import torch

from kgdb.errors import InputError
from kgdb.sources import load
from tests.sources.file_helpers import format_triples

LABELS = {"entity_to_id": {"ash": 5, "elm": 0, "fir": 2}, "relation_to_id": {"near": 1, "on": 0}}


class Dataset(SimpleNamespace):
    factory_dict = None


def build_factory(*triples, **attributes):
    return SimpleNamespace(mapped_triples=torch.tensor(triples), num_entities=3, **attributes)


def test_load_names_triples_by_the_factory_labels():
    graph = load(build_factory([5, 1, 0], [0, 0, 5], create_inverse_triples=True, **LABELS))
    assert format_triples(graph) == {"ash near elm", "elm on ash"}
    assert graph.entities == ["ash", "elm", "fir"]


def test_load_names_unlabelled_triples_by_id():
    graph = load(build_factory([0, 4, 1]))
    assert (format_triples(graph), graph.entities) == ({"0 4 1"}, ["0", "1", "2"])


def test_load_keeps_the_splits_of_a_dataset():
    training, testing = (build_factory(triple, **LABELS) for triple in ([5, 1, 0], [2, 1, 0]))
    graph = load(Dataset(training=training, validation=None, testing=testing))
    assert graph.get_triples("test").tolist() == [[2, 0, 1]]
    assert graph.get_triples("train").tolist() == [[0, 0, 1]]


def test_load_rejects_id_without_label():
    with pytest.raises(InputError, match="entity id 1, which entity_to_id lacks"):
        load(build_factory([1, 1, 0], **LABELS))
