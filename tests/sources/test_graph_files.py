"""Loading GraphML, in the forms that its writers produce, and OBO."""

import gzip

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgdb.errors import InputError
from kgdb.formats import graphml
from kgdb.graph.core import Axiom
from kgdb.sources import load
from tests.sources.file_helpers import format_triples, write_and_load

NAMESPACES = (
    'xmlns="http://graphml.graphdrawing.org/xmlns" xmlns:y="http://www.yworks.com/xml/graphml"'
)
NODES = '<node id="a"/><node id="b"/><node id="c"/>'


def build_graphml(body, keys="", edge_default="directed"):
    return (
        f'<?xml version="1.0"?>\n<graphml {NAMESPACES}>{keys}\n'
        f'<graph edgedefault="{edge_default}">{body}</graph></graphml>'
    )


def build_keys(kind, *names):
    return "".join(f'<key id="{name}" for="{kind}" attr.name="{name}"/>' for name in names)


def build_element(tag, attributes, **data):
    items = "".join(f'<data key="{key}">{value}</data>' for key, value in data.items())
    return f"<{tag} {attributes}>{items}</{tag}>"


def build_edge(ends, attributes="", **data):
    return build_element("edge", f'source="{ends[0]}" target="{ends[1]}" {attributes}', **data)


def build_yed_node(id, shape, label):
    graphics = f"<y:{shape}><y:NodeLabel>{label}<y:LabelModel/></y:NodeLabel></y:{shape}>"
    return build_element("node", f'id="{id}"', d0=graphics)


NODE_NAMES = st.sampled_from(["007", "7", "New York", "é & <x>"])
EDGES = st.tuples(NODE_NAMES, NODE_NAMES, st.sampled_from(["r", "is a"]), st.integers(0, 3))


@given(
    st.sampled_from([nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph]),
    st.lists(EDGES, min_size=1),
)
def test_graphml_equals_the_networkx_graph_that_wrote_it(tmp_path_factory, graph_class, edges):
    source = graph_class()
    source.add_node("alone", name="Hermit", entity_type="Person")
    for head, tail, relation, weight in edges:
        source.add_edge(head, tail, relation=relation, weight=weight / 2)
    path = tmp_path_factory.getbasetemp() / "written.graphml"
    nx.write_graphml(source, path)
    actual, expected = load(path), load(source)
    assert format_triples(actual) == format_triples(expected)
    assert actual.edge_values.equals(expected.edge_values)
    assert actual.entity_labels == {"alone": "Hermit"}
    assert actual.get_named_types().rows() == [("alone", "Person")]


def test_graphml_reads_lightrag_working_directory(tmp_path, get_notes):
    source = nx.Graph([("A", "B", {"weight": 2.0, "keywords": "near"}), ("A", "A")])
    nx.set_node_attributes(source, {"A": {"entity_type": "PLACE", "description": "A town"}})
    nx.write_graphml(source, tmp_path / "graph_chunk_entity_relation.graphml")
    (tmp_path / "kv_store_full_docs.json").write_text("{}")
    graph = load(tmp_path, properties=["description"])
    assert format_triples(graph) == {"A linked_to A", "A linked_to B", "B linked_to A"}
    assert graph.edge_values["weight"].to_list() == [2.0, 2.0]
    assert graph.literals().rows() == [("A", "description", "A town")]
    assert (graph.name, graph.origin) == (tmp_path.name, str(tmp_path))
    assert "(keywords)" in get_notes()


@pytest.mark.parametrize("labels_key", ["", build_keys("node", "labels")])
def test_graphml_reads_apoc_export(tmp_path, labels_key):
    keys = build_keys("node", "name", "title") + build_keys("edge", "label", "type") + labels_key
    keys += '<key id="born" for="node" attr.name="born" attr.type="string"/>'
    keys += '<key id="born" for="edge" attr.name="born" attr.type="long"/>'
    body = [
        build_element(
            "node", 'id="n0" labels=":Actor:Person"', labels=":Actor:Person", name="Ann", born="May"
        ),
        build_element("node", 'id="n1" labels=":Movie"', labels=":Movie", title="Up"),
        build_edge(["n0", "n1"], 'id="e0" label="ACTED_IN"', label="ACTED_IN", type="lead"),
        build_edge(["n0", "n1"], 'id="e1" label="DIRECTED"', label="DIRECTED", born=1),
    ]
    graph = write_and_load(tmp_path, "export.graphml", build_graphml("".join(body), keys))
    assert format_triples(graph) == {"n0 ACTED_IN n1", "n0 DIRECTED n1"}
    assert graph.entity_labels == {"n0": "Ann", "n1": "Up"}
    assert graph.get_named_types().rows() == [("n0", "Actor"), ("n0", "Person"), ("n1", "Movie")]


def test_graphml_reads_yed_labels_and_nested_graphs(tmp_path, get_notes):
    keys = '<key for="node" id="d0" yfiles.type="nodegraphics"/><key for="edge" id="d1"/>'
    label = "<y:GenericEdge><y:EdgeLabel>works\n  at</y:EdgeLabel></y:GenericEdge>"
    group = (
        '<node id="g" yfiles.foldertype="folder"><graph edgedefault="directed">'
        f"{build_yed_node('g::a', 'UMLClassNode', 'Ann')}{build_yed_node('g::b', 'ShapeNode', ' ')}"
        f"{build_edge(['g::a', 'g::b'], d1='<y:PolyLineEdge/>')}</graph></node>"
    )
    image = "<!-- http://www.w3.org/1999/02/22-rdf-syntax-ns# -->"
    body = (
        image
        + group
        + build_yed_node("c", "ShapeNode", "Acme")
        + build_edge(["g::a", "c"], d1=label)
    )
    graph = write_and_load(tmp_path, "drawing.xml", build_graphml(body, keys))
    assert format_triples(graph) == {"g::a works at c", "g::a linked_to g::b"}
    assert graph.entity_labels == {"c": "Acme", "g::a": "Ann"}
    assert "1 of 2 edges have no 'label'" in get_notes()


A_R_B = NODES + build_edge("ab", relation="r")
GRAPHML_VARIANTS = {
    "Gephi's label": (
        build_graphml(
            NODES + build_edge("ab", edgelabel="r", edgeid=0),
            '<key id="edgelabel" for="edge" attr.name="Edge Label"/>',
        ),
        {"a r b"},
    ),
    "Gephi's direction": (
        build_graphml(NODES + build_edge("ab", 'type="undirected"') + build_edge("bc")),
        {"a linked_to b", "b linked_to a", "b linked_to c"},
    ),
    "Gephi's Type column": (
        build_graphml(NODES + build_edge("ab", Type="Undirected", Label="r")),
        {"a r b", "b r a"},
    ),
    "mixed directions": (
        build_graphml(
            NODES + build_edge("ab", 'directed="true"') + build_edge("bc"), "", "undirected"
        ),
        {"a linked_to b", "b linked_to c", "c linked_to b"},
    ),
    "TinkerPop": (build_graphml(NODES + build_edge("ab", labelE="r", type="x")), {"a r b"}),
    "Cytoscape": (
        build_graphml(NODES + build_edge("ab", name="a (pp) b", interaction="pp")),
        {"a pp b"},
    ),
    "sparse type": (
        build_graphml(NODES + build_edge("ab", label="r", type="x") + build_edge("bc", label="s")),
        {"a r b", "b s c"},
    ),
    "yEd Live": (
        build_graphml(
            NODES + build_edge("ab", d3="<y:Label><y:Label.Text>r</y:Label.Text></y:Label>")
        ),
        {"a r b"},
    ),
    "edge ids": (
        build_graphml(NODES + build_edge("ab", 'id="e0"') + build_edge("ab", 'id="e1"')),
        {"a linked_to b"},
    ),
    "multigraph keys": (
        build_graphml(NODES + build_edge("ab", 'id="likes"') + build_edge("bc", 'id="likes"')),
        {"a likes b", "b likes c"},
    ),
    "repeated edge id": (
        build_graphml(
            NODES + build_edge("ab", 'id="e"', type="r") + build_edge("ab", 'id="e"', type="s")
        ),
        {"a r b", "a s b"},
    ),
    "default value": (
        build_graphml(
            NODES + build_edge("ab") + build_edge("bc", d0="s"),
            '<key id="d0" for="all" attr.name="relation"><default>r</default></key>',
        ),
        {"a r b", "b s c"},
    ),
    "several graphs": (
        build_graphml(
            f'{A_R_B}</graph><graph edgedefault="directed"><node id="d"/>'
            + build_edge("da", relation="s")
        ),
        {"a r b", "d s a"},
    ),
    "negated edge": (
        build_graphml(A_R_B + build_edge("bc", relation="r", negated="True")),
        {"a r b"},
    ),
    "numeric labels": (build_graphml(NODES + build_edge("ab", label="0.5")), {"a linked_to b"}),
    "captions": (
        build_graphml(NODES + "".join(build_edge("ab", label=f"call {n}") for n in range(20))),
        {"a linked_to b"},
    ),
    "no nodes": (build_graphml(build_edge("ab", relation="r")), {"a r b"}),
    "no namespace": (build_graphml(A_R_B).replace(NAMESPACES, ""), {"a r b"}),
    "external DTD": (
        build_graphml(A_R_B).replace("\n", '<!DOCTYPE graphml SYSTEM "graphml.dtd">', 1),
        {"a r b"},
    ),
    "UTF-8 with BOM": (build_graphml(A_R_B).encode("utf-8-sig"), {"a r b"}),
    "UTF-16": (build_graphml(A_R_B).encode("utf-16"), {"a r b"}),
    "gzip": (gzip.compress(build_graphml(A_R_B).encode()), {"a r b"}),
}


@pytest.mark.parametrize("name", ["a.graphml", "a.xml"])
@pytest.mark.parametrize("variant", GRAPHML_VARIANTS)
def test_graphml_variants_give_expected_triples(tmp_path, variant, name):
    content, expected = GRAPHML_VARIANTS[variant]
    assert format_triples(write_and_load(tmp_path, name, content)) == expected


def add_doctype(declarations):
    return build_graphml(A_R_B).replace("\n", f"<!DOCTYPE graphml [{declarations}]>", 1)


NESTED_ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(7))
INVALID_GRAPHML = {
    "line 3: no element found": build_graphml(A_R_B).removesuffix("</graphml>"),
    "root element is gexf": "<gexf/>",
    "hyperedges": build_graphml(A_R_B + "<hyperedge/>"),
    "several nodes with the id 'a'": build_graphml(NODES + A_R_B),
    "node 'x', which it does not declare": build_graphml(NODES + build_edge("ax")),
    "<edge> without 'target'": build_graphml(NODES + '<edge source="a"/>'),
    "nests more than 200": build_graphml("<node><graph>" * 101 + "</graph></node>" * 101),
    "entities expand": add_doctype('<!ENTITY e0 "x">' + NESTED_ENTITIES),
    "fetches nothing": add_doctype('<!ENTITY e SYSTEM "other.txt">'),
}


@pytest.mark.parametrize("message", INVALID_GRAPHML)
def test_graphml_errors_name_the_file_and_the_cause(tmp_path, message):
    with pytest.raises(InputError, match=f"a.graphml.*{message}"):
        write_and_load(tmp_path, "a.graphml", INVALID_GRAPHML[message])


def test_graphml_size_limit_applies_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr(graphml, "MAX_GRAPHML_BYTES", 1000)
    content = gzip.compress(build_graphml(A_R_B + " " * 1000).encode())
    with pytest.raises(InputError, match="more than the limit"):
        write_and_load(tmp_path, "a.graphml.gz", content)


def test_load_names_unsupported_graph_format(tmp_path):
    with pytest.raises(InputError, match=r"is GML, .* Save it as GraphML"):
        write_and_load(tmp_path, "a.gml", "graph [\n  edge [ source 0 target 1 ]\n]")


def test_load_rejects_directory_of_several_graph_files(tmp_path):
    for name in ("a.graphml", "b.graphml"):
        (tmp_path / name).write_text(build_graphml(A_R_B))
    with pytest.raises(InputError, match=r"several graph files: a\.graphml, b\.graphml"):
        load(tmp_path)


OBO = r"""format-version: 1.2
! A comment.

[Term]
id: X:1
name: root\, or {base} ! a comment
namespace: anatomy
def: "A root! Not {a=b}." [PMID:1]

[Term]
id: X:2
is_a: X:1 {source="a, b ! }"} ! root
intersection_of: X:1
intersection_of: has_part Y:9 ! external
relationship: part_of X:1! root
relationship: part_of X:4 {cardinality="0"}
relationship: part_of X:5 {all_only="true"}
is_a: X:6 {gci_relation="part_of", gci_filler="X:1"}
disjoint_from: X:7

[Term]
id: X:3
is_obsolete: true

[Instance]
id: I:1
instance_of: X:2

[Typedef]
id: part_of
name: part of
is_transitive: true
inverse_of: has_part
"""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.obo", OBO),
        ("a.txt", OBO.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.obo.gz", gzip.compress(OBO.encode())),
    ],
    ids=["plain", "windows", "gzip"],
)
def test_obo_gives_links_labels_types_and_axioms(tmp_path, get_notes, name, content):
    graph = write_and_load(tmp_path, name, content)
    expected = {"X:2 is_a X:1", "X:2 has_part Y:9", "X:2 part_of X:1", "I:1 instance_of X:2"}
    assert format_triples(graph) == expected
    assert (graph.name, graph.entities) == ("a", ["I:1", "X:1", "X:2", "Y:9"])
    assert graph.entity_labels == {"X:1": "root, or {base}"}
    assert graph.relation_labels == {"part_of": "part of"}
    assert graph.get_named_types().rows() == [("X:1", "anatomy")]
    assert graph.axioms == [Axiom("transitive", "part_of", "part_of")]
    assert "3 links that are conditional" in get_notes()
    assert "1 obsolete" in get_notes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[Term]\nname: x", "line 1: the .Term. has no id"),
        ("[Term]\nid: X:1\nrelationship: X:2", "line 3: relationship needs a relation and an id"),
        ("[Term]\nid: X:1\nsome text", "line 3: .* neither"),
        (b"[Term]\nid: \xe9", "not UTF-8"),
    ],
)
def test_obo_errors_name_the_line_and_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        write_and_load(tmp_path, "a.obo", content)
