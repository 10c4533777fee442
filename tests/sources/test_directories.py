import pytest

from kgdb.errors import InputError
from kgdb.sources import load

OPENKE_FILES = {
    "entity2id.txt": "3\r\n007\t0\r\nNew York\t1\r\nalone\t2\r\n",
    "relation2id.txt": "2\nin\t1\nhas\t0\n",
    "train2id.txt": "1\n0 1 1\n",
    "test2id.txt": "1\n1 0 0\n",
}


@pytest.fixture
def load_files(tmp_path):
    def load_files(files):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode())
        return load(tmp_path)

    return load_files


def decode_triples(graph, triples):
    return [f"{graph.entities[h]} {graph.relations[r]} {graph.entities[t]}" for h, r, t in triples]


@pytest.mark.parametrize(
    "names",
    [
        ("train.txt", "valid.txt", "test.txt"),
        ("Train.CSV", "dev.tsv", "test"),
        ("kg-train.txt", "kg-valid.txt", "kg-test.txt"),
        ("facts.tsv", "validation.tsv", "test.tsv"),
    ],
)
def test_split_is_detected_from_file_name(load_files, tmp_path, names):
    contents = ("a\tr\tb\na\tr\td\n", "a\tr\tc\t1\nc\tr\ta\t-1\n", "a\tr\td\n")
    graph = load_files({**dict(zip(names, contents, strict=True)), "README.txt": "About this"})
    splits = [
        decode_triples(graph, graph.get_triples(split)) for split in ("train", "valid", "test")
    ]
    assert splits == [["a r b"], ["a r c"], ["a r d"]]
    assert decode_triples(graph, graph.negatives["valid"]) == ["c r a"]
    assert (graph.name, graph.origin) == (tmp_path.name, str(tmp_path))


def test_files_without_split_names_are_concatenated(load_files):
    graph = load_files({"people.csv": "a,r,b\n", "blood_test.tsv": "a\tr\tc\n", ".hidden.txt": "x"})
    assert decode_triples(graph, graph.triples) == ["a r b", "a r c"]
    assert graph.split is None


def test_directory_loads_negatives_and_labels(load_files):
    graph = load_files(
        {
            "train.txt": "a r b\n",
            "test.txt": "b r a\n",
            "test_negatives.txt": "a r a\n",
            "entity2text.txt": "a\tAda\nz\tZoe",
            "entities.txt": "a\nb\n",
        }
    )
    assert decode_triples(graph, graph.negatives["test"]) == ["a r a"]
    assert (len(graph.triples), graph.entity_labels) == (2, {"a": "Ada"})


def test_openke_layout_is_detected(load_files):
    graph = load_files(OPENKE_FILES)
    assert decode_triples(graph, graph.get_triples("train")) == ["007 in New York"]
    assert decode_triples(graph, graph.get_triples("test")) == ["New York has 007"]
    assert "alone" in graph.entities


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no file of training triples"),
        ({"test.txt": "a r b\n"}, "no file of training triples"),
        ({"train.txt": "a r b\n", "train.csv": "a,r,b\n"}, "two train files"),
        ({"a.tsv": "a\tr\tb\n", "b.ttl": ""}, "b.ttl is RDF"),
        (OPENKE_FILES | {"train2id.txt": "2\n0 1 1\n"}, "train2id.txt, line 1: 1 rows follow"),
        (
            OPENKE_FILES | {"train2id.txt": "1\n0 9 1\n"},
            "line 2: the tail's number is not in entity2id",
        ),
        (OPENKE_FILES | {"train2id.txt": "1\n0 1\n"}, "line 2: expected three numbers"),
        (OPENKE_FILES | {"relation2id.txt": "in\t0\nhas\t0\n"}, "line 2: this number was already"),
        ({"train2id.txt": "1\n0 1 1\n"}, "Cannot read .*entity2id.txt"),
    ],
)
def test_load_rejects_invalid_directories(load_files, files, message):
    with pytest.raises(InputError, match=message):
        load_files(files)


def test_labels_are_unquoted_and_unmatched_labels_are_noted(write_directory, get_notes):
    labels = {"entity2text.txt": '"a"\t"The ""A"""\n', "relation2text.txt": "knows\tr\n"}
    graph = load(write_directory({"train.txt": "a\tr\tb\n", **labels}))
    assert graph.entity_labels == {"a": 'The "A"'}
    assert "No relation has a label" in get_notes()


def test_quoted_attribute_may_span_lines(write_directory):
    table = 'id,address\na,"1 High St\nYork"\nb,Hull\n'
    graph = load(write_directory({"train.txt": "a\tr\tb\n", "attributes.csv": table}))
    assert graph.literals()["value"].to_list() == ["1 High St\nYork", "Hull"]
