import numpy as np
import pytest

from kgdb.errors import InputError
from kgdb.formats.tabular import read_triples
from kgdb.formats.tabular.input_shard import InputShard
from kgdb.graph.operations import get_named_triples
from kgdb.sources import extra_triples, list_loader_names, load
from kgdb.sources.loader_file import get_shipped_loader_path, read_loader
from kgdb.utils import paths

# The counts of entities, relations, distinct train, valid and test triples, and negatives.
EXPECTED_COUNTS = {
    "fb15k": (14_951, 1_345, 483_142, 50_000, 59_071, 0),
    "fb15k-237": (14_541, 237, 272_115, 17_535, 20_466, 0),
    "wn18": (40_943, 18, 141_442, 5_000, 5_000, 0),
    "wn18rr": (40_943, 11, 86_835, 3_034, 3_134, 0),
    "wn18rr-openke": (40_943, 11, 86_835, 3_034, 3_134, 0),
    "wn11": (38_588, 11, 110_361, 2_575, 10_493, 13_151),
    "fb13": (75_043, 13, 316_232, 5_908, 23_733, 29_639),
    "umls": (135, 46, 5_216, 652, 661, 0),
    "kinships": (104, 25, 8_544, 1_068, 1_074, 0),
    "nations": (14, 55, 1_592, 199, 201, 0),
    "countries-s1": (271, 2, 1_110, 24, 24, 0),
    "countries-s2": (271, 2, 1_062, 24, 24, 0),
    "countries-s3": (271, 2, 984, 24, 24, 0),
    "codex-s": (2_034, 42, 32_888, 1_827, 1_828, 3_655),
}


def test_shipped_loaders_verify_every_download():
    assert set(list_loader_names()) == {*EXPECTED_COUNTS, "kacc-s", "world", "yago3-10"}
    for name in list_loader_names():
        loader = read_loader(get_shipped_loader_path(name))
        assert loader.credit
        assert all(entry.sha256 or entry.lines for entry in loader.files if entry.url)


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("name", EXPECTED_COUNTS)
def test_shipped_loader_matches_published_counts(name):
    graph = load(name)
    negative_count = sum(map(len, graph.negatives.values()))
    counts = (len(graph.entities), len(graph.relations), *np.bincount(graph.split), negative_count)
    assert (counts, graph.name, graph.origin) == (EXPECTED_COUNTS[name], name, name)


@pytest.mark.usefixtures("data")
def test_shipped_loaders_load_labels():
    assert load("WN18RR").entity_labels["00590383"] == "chieftainship"
    codex = load("codex-s")
    assert codex.entities[codex.entity_names.resolve_name("albert einstein")] == "Q937"
    assert codex.relation_labels["P106"] == "occupation"


@pytest.mark.usefixtures("data")
def test_codex_loads_types_as_attributes():
    types = load("codex-s").literals()
    assert [types[column].n_unique() for column in types.columns] == [2_034, 1, 502]
    assert ("Q937", "type", "Q5") in types.rows()


@pytest.mark.usefixtures("data")
def test_kacc_extra_triples_are_disjoint_from_graph():
    graph = load("kacc-s")
    assert (len(graph.entities), len(graph.relations), len(graph.triples)) == (14_457, 97, 107_797)
    assert (graph.split, graph.relation_labels["P279"]) == (None, "subclass of")
    hop_tables = extra_triples("kacc-s")
    expected_sizes = {"2-hop-ins": 766, "3-hop-ins": 875, "2-hop-sub": 905, "3-hop-sub": 937}
    assert {name: len(table) for name, table in hop_tables.items()} == expected_sizes
    triples = set(get_named_triples(graph).rows())
    assert all(triples.isdisjoint(table.rows()) for table in hop_tables.values())


@pytest.mark.parametrize("name", ["wn18rr-openke", "wn11", "codex-s"])
def test_dataset_directory_and_loader_give_same_graph(data, name):
    directory, loader = load(data / name), load(name)
    assert directory.entities == loader.entities
    assert np.array_equal(directory.triples, loader.triples)
    assert np.array_equal(directory.split, loader.split)
    assert directory.negatives.keys() == loader.negatives.keys()


def test_world_held_out_triples_are_new_and_use_known_entities():
    world = load("world")
    triples = {
        (world.entities[h], world.relations[r], world.entities[t]) for h, r, t in world.triples
    }
    table = read_triples(paths.get_bundled_directory("loaders") / "world" / "left_out.tsv")
    held_out = set(table.select("head", "relation", "tail").rows())
    assert world.split is None
    assert triples.isdisjoint(held_out)
    assert 0.05 <= len(held_out) / len(triples | held_out) <= 0.08
    assert {name for h, _, t in held_out for name in (h, t)} <= set(world.entities)
    assert all((t, r, h) in triples for h, r, t in held_out if r == "borders")
    assert {
        ("Singapore (city)", "capital_of", "Singapore"),
        ("city", "subclass_of", "place"),
    } <= triples
    assert len({name.casefold() for name in world.entities}) == len(world.entities)


@pytest.fixture
def load_toml(tmp_path):
    def load_toml(text):
        (tmp_path / "orders.csv").write_text("Day;Customer;Product\nmon;007;p1\n")
        (tmp_path / "more.tsv").write_text("p1\tpart_of\tp2\n")
        (tmp_path / "names.tsv").write_text("007\tBond, James\n")
        (tmp_path / "shop.toml").write_text(text)
        return load(tmp_path / "shop.toml")

    return load_toml


def test_custom_loader_file_sets_columns_splits_and_labels(load_toml, tmp_path):
    graph = load_toml("""
        [[triples]]
        path = "orders.csv"
        head = "customer"
        tail = "product"
        relation_name = "bought"
        [[triples]]
        path = "more.tsv"
        split = "test"
        [[labels]]
        path = "names.tsv"
        of = "entity"
        cut_at = ","
    """)
    assert (graph.entities, graph.relations) == (["007", "p1", "p2"], ["bought", "part_of"])
    assert (graph.triples.tolist(), graph.split.tolist()) == ([[0, 0, 1], [1, 1, 2]], [0, 2])
    assert graph.entity_labels == {"007": "Bond"}
    assert (graph.name, graph.origin) == ("shop", str(tmp_path / "shop.toml"))


ORDERS_ENTRY = '[[triples]]\npath = "orders.csv"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = ", "not valid TOML"),
        ("", "lists no files"),
        ('[triples]\npath = "a"', r"\[\[triples\]\]"),
        ("[[triples]]", "lacks the key 'path'"),
        ("[[triples]]\npath = 3", "path is 3"),
        ('[[triples]]\npath = "gone.tsv"', "Cannot read .*gone.tsv"),
        ('[[openke]]\npath = "a"\npart = "train"', 'part = "entity"'),
        (ORDERS_ENTRY + 'splitt = "test"', "Did you mean 'split'"),
        (ORDERS_ENTRY + 'split = "later"', "one of 'train', 'valid' or 'test'"),
        (ORDERS_ENTRY + 'head = "Customer"', "in part"),
        (ORDERS_ENTRY + 'head = "Custmer"\ntail = "Product"\nrelation = "Day"', "mean 'Customer'"),
        (ORDERS_ENTRY + 'sha256 = "00"', "checksum"),
        ("entities = 9\n" + ORDERS_ENTRY, "states 9 entities"),
        ("entities = true\n" + ORDERS_ENTRY, "entities is True. Make it an integer"),
        (ORDERS_ENTRY + 'lines = "2"', "lines is '2'. Make it an integer"),
        (ORDERS_ENTRY + "negatives = 1", "negatives is 1. Make it true or false"),
        (ORDERS_ENTRY + 'url = ["secret"]', "url is of type list. Make it a string"),
        (ORDERS_ENTRY + 'sheet = "\\u0000"', "sheet contains a NUL character"),
        (ORDERS_ENTRY + "zzz = 1", "unknown key 'zzz'. The keys are path, url, "),
        ("triples = [1]", r"start each entry of triples with the line \[\[triples\]\]"),
        (
            ORDERS_ENTRY + '[[triples]]\npth = "a"',
            r"shop.toml, \[\[triples\]\] number 2 has the unknown key 'pth'. Did you mean 'path'",
        ),
        (
            '[[nodes]]\npath = "a"\ntype = "A"\nkey = "id"\nreferences = [{colum = "b", to = "A"}]',
            r"\[\[nodes\]\] number 1, \[\[references\]\] number 1 .* Did you mean 'column'",
        ),
    ],
)
def test_load_rejects_invalid_loader_files(load_toml, text, message):
    with pytest.raises(InputError, match=message):
        load_toml(text)


@pytest.mark.parametrize("source", ["train.tsv", ".", "shop.toml", "kgdb.toml"])
def test_input_shards_partition_the_triples(write_directory, format_triples, source):
    files = {"train.tsv": "a\tr\tb\nc\tr\td\n", "attributes.csv": "id,age\nd,3\n"}
    if source.endswith(".toml"):
        # Each shard has fewer entities than stated, and the first has none with an attribute.
        entries = '[[triples]]\npath = "train.tsv"\n[[attributes]]\npath = "attributes.csv"'
        files[source] = f"entities = 4\n{entries}"
    path = write_directory(files) / source.removeprefix("kgdb.toml")
    shards = [
        load(path, attributes=[("d", "size", 1)], input_shard=InputShard(index, 2))
        for index in range(2)
    ]
    assert [format_triples(shard) for shard in shards] == [{"a r b"}, {"c r d"}]
    assert format_triples(load(path)) == {"a r b", "c r d"}
