import subprocess
import sys
from datetime import date
from functools import partial

import networkx as nx
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data, HeteroData, TemporalData
from torch_geometric.transforms import ToUndirected

from kgdb.errors import InputError
from kgdb.graph import SPLITS, Graph
from kgdb.graph.attributes import build_literal_frame
from kgdb.sources import load

ENTITIES = st.sampled_from(["007", "7", "NA", "New York", "é"])
ROWS = st.tuples(ENTITIES, st.sampled_from(["r", "is a"]), ENTITIES, st.sampled_from(SPLITS))
LITERAL_ROWS = st.tuples(ENTITIES, st.sampled_from(["label", "name", "x"]), ENTITIES)
EDGE_INDEX = torch.tensor([[0, 1, 1], [1, 2, 0]])


def make_frame(rows):
    return pl.DataFrame(rows, schema=["head", "relation", "tail", "split"], orient="row")


def format_triples(graph, *splits):
    triples = graph.get_triples(*splits or SPLITS)
    return [f"{graph.entities[h]} {graph.relations[r]} {graph.entities[t]}" for h, r, t in triples]


def build_hetero_data(**node_stores):
    return HeteroData({("person", "likes", "film"): {"edge_index": EDGE_INDEX}}, **node_stores)


def get_contents(graph):
    return (
        (graph.name, graph.entities, graph.relations, graph.entity_labels, graph.relation_labels),
        (graph.triples.tolist(), None if graph.split is None else graph.split.tolist()),
        {split: negatives.tolist() for split, negatives in graph.negatives.items()},
        (graph.attributes.rows(), graph.types.rows(), graph.edge_values.rows()),
    )


@pytest.mark.parametrize(
    "convert", [Graph.to_pyg, partial(Graph.to_pyg, hetero=True), Graph.to_networkx]
)
@given(
    triples=st.lists(ROWS, min_size=1),
    negatives=st.lists(ROWS),
    attributes=st.lists(LITERAL_ROWS),
    types=st.lists(st.tuples(ENTITIES, st.sampled_from(["Person", "name", "entity"]))),
    values=st.sampled_from([{}, {"weight": 0.5, "time": date(2024, 1, 31)}, {"time": 7}]),
)
def test_export_and_load_round_trip(convert, triples, negatives, attributes, types, values):
    graph = Graph.from_frame(
        make_frame(triples).with_columns(**values),
        name="toy",
        entities=["alone"],
        relations=["unused"],
        negatives=make_frame(negatives) if negatives else None,
        entity_labels={"007": "Bond", "alone": "Hermit"},
        relation_labels={"r": "knows"},
    ).with_attributes(build_literal_frame(attributes))
    graph = graph.with_types(pl.DataFrame(types, {"entity": str, "type": str}, orient="row"))
    assert get_contents(load(convert(graph))) == get_contents(graph)


def test_exports_follow_pyg_and_networkx_conventions():
    graph = load([("a", "r", "b"), ("a", "s", "b"), ("c", "r", "a")])
    data = graph.to_pyg()
    assert data.validate()
    assert (data.edge_index.tolist(), data.edge_type.tolist()) == (
        [[0, 0, 2], [1, 1, 0]],
        [0, 1, 0],
    )
    edges = list(graph.to_networkx().edges(data="relation"))
    assert edges == [("a", "b", "r"), ("a", "b", "s"), ("c", "a", "r")]


def test_from_pyg_names_nodes_and_types_by_index():
    graph = load(
        Data(edge_index=EDGE_INDEX, edge_type=torch.tensor([0, 5, 0]), x=torch.zeros(4, 2))
    )
    assert format_triples(graph) == ["0 0 1", "1 0 0", "1 5 2"]
    assert (graph.entities, graph.relations) == (["0", "1", "2", "3"], ["0", "5"])
    assert load(Data(edge_index=EDGE_INDEX)).relations == ["linked_to"]


def test_from_pyg_reads_per_split_edge_indices():
    types = torch.zeros(3, dtype=torch.long)
    data = Data(
        train_edge_index=EDGE_INDEX[:, :2],
        train_edge_type=types[:2],
        test_edge_index=EDGE_INDEX[:, 2:],
        test_edge_type=types[2:],
    )
    assert format_triples(load(data), "test") == ["1 0 0"]


def test_from_pyg_ignores_node_classification_masks():
    cycle = torch.tensor([[0, 1, 2], [1, 2, 0]])
    data = Data(edge_index=cycle, y=torch.zeros(3), test_mask=torch.tensor([True, False, False]))
    assert load(data).split is None


def test_from_pyg_reads_ogb_relation_ids():
    data = Data(edge_index=EDGE_INDEX, edge_reltype=torch.tensor([[0], [5], [0]]))
    assert format_triples(load(data)) == ["0 0 1", "1 0 0", "1 5 2"]
    arrays = {key: value.numpy() for key, value in data} | {"node_feat": None, "num_nodes": 3}
    assert format_triples(load(arrays)) == format_triples(load(data))
    data = Data(num_nodes_dict={"drug": 2, "protein": 4})
    data.edge_index_dict = {("drug", "binds", "protein"): EDGE_INDEX[:, :1]}
    graph = load(data)
    assert (format_triples(graph), len(graph.entities)) == (["drug:0 binds protein:1"], 6)


def test_from_pyg_reads_temporal_data():
    graph = load(TemporalData(src=EDGE_INDEX[0], dst=EDGE_INDEX[1], t=torch.tensor([5, 6, 7])))
    assert graph.get_named_edge_values().row(0) == ("0", "linked_to", "1", 5)


def test_from_pyg_reads_hetero_names_types_and_splits():
    data = build_hetero_data(person={"x": torch.zeros(3, 1)}, film={"names": list("ABCD")})
    data["likes"].test_mask = torch.tensor([False, True, False])
    data["person", "likes", "person"].edge_index = EDGE_INDEX[:, :1]
    data["person", "unused", "film"]
    graph = load(data)
    assert format_triples(graph, "test") == ["person:1 likes film:2"]
    assert (graph.relations, len(graph.triples), len(graph.entities)) == (["likes"], 4, 7)
    assert graph.entity_labels["film:3"] == "D"
    assert graph.get_named_types().row(0) == ("film:0", "film")


def test_from_pyg_skips_only_reverse_edge_types_that_add_nothing():
    data = ToUndirected()(build_hetero_data())
    assert load(data).relations == ["likes"]
    data["rev_likes"].edge_index = torch.tensor([[0], [0]])
    assert load(data).relations == ["likes", "rev_likes"]


def test_from_pyg_distinguishes_unnamed_edge_types():
    data = HeteroData()
    data["author", "paper"].edge_index = data["paper", "term"].edge_index = EDGE_INDEX
    assert load(data).relations == ["author_to_paper", "paper_to_term"]


def test_from_pyg_recovers_names_after_to_homogeneous():
    data = build_hetero_data(person={"num_nodes": 2}, film={"num_nodes": 3})
    graph = load(data.to_homogeneous())
    assert graph.relation_labels == {"0": "likes"}
    assert graph.types["type"].to_list() == ["person"] * 2 + ["film"] * 3


def test_hetero_export_uses_rarest_type_and_local_indices():
    types = {"entity": ["a", "b", "b", "c"], "type": ["Agent", "Agent", "Firm", "Agent"]}
    graph = load([("c", "owns", "b"), ("a", "owns", "d")]).with_types(pl.DataFrame(types))
    data = graph.to_pyg(hetero=True)
    assert data.validate()
    assert {key: index.tolist() for key, index in data.edge_index_dict.items()} == {
        ("Agent", "owns", "Firm"): [[1], [0]],
        ("Agent", "owns", "entity"): [[0], [0]],
    }
    assert (data["Agent"].entity_names, data["Agent"].entity_id.tolist()) == (["a", "c"], [0, 2])


def test_from_networkx_ignores_graphml_edge_ids_and_applies_defaults():
    edges = "".join(f'<edge id="e{n}" source="a" target="b"/>' for n in range(2))
    text = (
        '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
        '<key id="w" for="edge" attr.name="weight" attr.type="int"><default>2</default></key>'
        f'<graph edgedefault="directed">{edges}</graph></graphml>'
    )
    rows = load(nx.parse_graphml(text)).get_named_edge_values().rows()
    assert rows == [("a", "linked_to", "b", 2.0)] * 2


def test_from_networkx_ignores_invalid_weights():
    graph = load(nx.DiGraph([("a", "b", {"weight": "heavy", "Time": "2024-01-31"})]))
    assert graph.get_named_edge_values().rows() == [("a", "linked_to", "b", date(2024, 1, 31))]


def test_from_networkx_infers_relation_names():
    assert format_triples(load(nx.Graph([(1, 2)]))) == ["1 linked_to 2", "2 linked_to 1"]
    assert format_triples(load(nx.DiGraph([("a", "b", {"type": "knows"})]))) == ["a knows b"]
    keyed = nx.MultiDiGraph()
    keyed.add_edge("a", "b", key="likes")
    assert format_triples(load(keyed)) == ["a likes b"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (nx.DiGraph([(1, "1")]), "have the name '1'"),
        (nx.DiGraph([(1, 2, {"type": "r"}), (2, 3)]), "from 2 to 3 needs a 'type'"),
        (nx.DiGraph([(1, 2, {"type": "r"}), (2, 3, {"type": float("nan")})]), "needs a 'type'"),
        (nx.DiGraph([(1, 2, {"split": "later"})]), "needs a split"),
        (nx.DiGraph(), "no facts"),
        (Data(), "needs edge_index"),
        (Data(edge_index=EDGE_INDEX, edge_type=torch.tensor([0])), "one type"),
        (Data(edge_index=EDGE_INDEX, num_nodes=2), "from 0 to 2"),
        (Data(edge_index=EDGE_INDEX, edge_type=torch.tensor([0, 0.5, 1])), "not integers"),
        (HeteroData(), "no facts"),
        (HeteroData({("a", "r", "b"): {"adj_t": EDGE_INDEX}}), "remove_edge_index=False"),
        (build_hetero_data(film={"num_nodes": 2}), "'film'.* from 0 to 2, but it has 2 nodes"),
        (build_hetero_data(film={"entity_names": ["person:0", "a", "b"]}), "'person:0'"),
    ],
)
def test_load_rejects_invalid_graph_objects(source, message):
    with pytest.raises(InputError, match=message):
        load(source)


def test_to_pyg_emits_no_import_warning():
    program = "import kgdb; print(kgdb.load([('a', 'r', 'b')]).to_pyg().num_nodes)"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("2\n", "")
