import pytest

from kgdb.errors import InputError
from kgdb.sources import load

FILES = {
    "Train/instance2id": "3\n<Zoë>\t0\n<Lyon,_France>\t1\n<flute>\t2\n",
    "Train/concept2id": "4\n<player>\t0\n<person>\t1\n<flute>\t2\n<thing>\t3\n",
    "Train/relation2id": "2\n<livesIn>\t0\n<plays>\t1\n",
    "Train/triple2id": "1\n0 2 1\n",
    "Train/instanceOf2id": "0 0\n2 2\n",
    "Train/subClassOf2id": "0 1\n1 3\n",
    "Test/triple2id_positive": "1\n0 1 0\n",
    "Test/triple2id_negative": "1\n2 1 0\n",
    "Test/instanceOf2id_positive": "1\n1 3\n",
    "Test/instanceOf2id_negative": "1\n1 1\n",
    "Test/subClassOf2id_positive": "1\n2 3\n",
    "Test/subClassOf2id_negative": "1\n3 0\n",
    "M-Test/instanceOf2id_positive": "2\n1 3\n0 1\n",
    "M-Test/instanceOf2id_negative": "1\n2 1\n",
    "M-Test/subClassOf2id_positive": "2\n2 3\n0 3\n",
    "M-Test/subClassOf2id_negative": "0\n",
}
EXPECTED_TEST_TRIPLES = {
    "<Zoë> <livesIn> <Lyon,_France>",
    "<Lyon,_France> instanceOf <thing>",
    "<flute> (concept) subClassOf <thing>",
}


@pytest.fixture
def write_dataset(tmp_path):
    def write_dataset(files):
        for name, content in files.items():
            if content is not None:
                path = tmp_path / "YAGO" / f"{name}.txt"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode())
        return tmp_path / "YAGO"

    return write_dataset


def decode_triples(graph, triples):
    return {f"{graph.entities[h]} {graph.relations[r]} {graph.entities[t]}" for h, r, t in triples}


def test_instances_and_concepts_have_separate_id_spaces(write_dataset):
    valid = {name.replace("Test", "Valid"): "0\n" for name in FILES if name.startswith("Test")}
    valid |= {"Valid/triple2id_positive": "1\n1 1 0\n", "Valid/instanceOf2id_negative": "1\n0 2\n"}
    graph = load(write_dataset(FILES | valid))
    assert (graph.name, len(graph.entities)) == ("YAGO", 7)
    assert decode_triples(graph, graph.get_triples("train")) == {
        "<Zoë> <plays> <flute>",
        "<Zoë> instanceOf <player>",
        "<flute> instanceOf <flute> (concept)",
        "<player> subClassOf <person>",
        "<person> subClassOf <thing>",
    }
    assert decode_triples(graph, graph.get_triples("valid")) == {
        "<Lyon,_France> <livesIn> <Lyon,_France>"
    }
    assert decode_triples(graph, graph.negatives["valid"]) == {"<Zoë> instanceOf <flute> (concept)"}
    assert decode_triples(graph, graph.get_triples("test")) == EXPECTED_TEST_TRIPLES
    assert decode_triples(graph, graph.negatives["test"]) == {
        "<flute> <livesIn> <Lyon,_France>",
        "<Lyon,_France> instanceOf <person>",
        "<thing> subClassOf <player>",
    }


def test_m_test_directory_adds_transitive_triples(write_dataset):
    graph = load(write_dataset(FILES) / "M-Test")
    implied = {"<Zoë> instanceOf <person>", "<player> subClassOf <thing>"}
    assert (graph.name, decode_triples(graph, graph.get_triples("test"))) == (
        "M-YAGO",
        EXPECTED_TEST_TRIPLES | implied,
    )
    assert decode_triples(graph, graph.negatives["test"]) == {
        "<flute> <livesIn> <Lyon,_France>",
        "<flute> instanceOf <person>",
    }


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"Train/instanceOf2id": "3 0\n"}, "line 1: the head's number is not in instance2id"),
        ({"Train/subClassOf2id": "0 1 1\n"}, "expected two numbers: head and tail"),
        ({"Test/triple2id_positive": "2\n0 1 0\n"}, "1 rows follow this count"),
        ({"Test/subClassOf2id_negative": None}, "Cannot read .*subClassOf2id_negative"),
        ({"Train/instance2id": "a\t0\n<flute> (concept)\t1\n<flute>\t2\n"}, "is taken"),
    ],
)
def test_load_rejects_invalid_transc_directories(write_dataset, overrides, message):
    with pytest.raises(InputError, match=message):
        load(write_dataset(FILES | overrides))
