"""Further forms of the layouts in loaders/layouts, written from each format's documentation."""

import json

import pytest

from kgdb.errors import InputError
from kgdb.formats.tabular.templates import load_layouts
from kgdb.sources import load

E = "http://e.org/"
APOC_NODES = [
    {"type": "node", "id": "0", "labels": ["A", "B"], "properties": {"name": "Ada", "v": [1.5]}},
    {"type": "node", "id": "1", "labels": ["A"]},
]
APOC_EDGE = {"type": "relationship", "id": "0", "label": "R", "start": {"id": 0}, "end": {"id": 1}}
KGX_NODES = [{"id": "G:1", "category": ["biolink:Gene"], "name": "Ada"}]
KGX_EDGES = [
    {"id": "e1", "subject": "G:1", "predicate": "biolink:r", "object": "G:2", "negated": False},
    {"id": "e2", "subject": "G:2", "predicate": "biolink:r", "object": "G:1", "negated": True},
]
SPARQL_BINDING = {name: {"type": "uri", "value": E + name} for name in "spo"}


def format_json_lines(records):
    return "\n".join(map(json.dumps, records))


# The layout's name, the files, the triples and optionally the entity labels. One file is given as
# the source by itself, and several as their directory.
LAYOUTS = {
    "kgx json": (
        "KGX", {"kg.json": json.dumps({"nodes": KGX_NODES, "edges": KGX_EDGES})},
        ["G:1 biolink:r G:2"], {"G:1": "Ada"},
    ),
    "kgx json lines": (
        "KGX",
        {"kg_nodes.jsonl": format_json_lines(KGX_NODES),
         "kg_edges.jsonl": format_json_lines(KGX_EDGES)},
        ["G:1 biolink:r G:2"], {"G:1": "Ada"},
    ),
    "kgx with other predicates and short rows": (
        "KGX",
        {"nodes.tsv": "id\tcategory\tname\nG:1\tA|B\tAda\n",
         "edges.tsv": "relation\tobject\tpredicate\tsubject\tnote\nRO:1\tG:2\tr\tG:1\n"},
        ["G:1 r G:2"], {"G:1": "Ada"},
    ),
    "sssom with long metadata and no match": (
        "SSSOM",
        {"m.sssom.tsv": "#curie_map:\n" + "#  A: http://a, b\n" * 300
         + "subject_id\tpredicate_id\tobject_id\tmapping_justification\tsubject_label\n"
         + "A:1\tskos:m\tB:1\tx\tAda\nA:2\tskos:m\tsssom:NoTermFound\tx\tBob\n"},
        ["A:1 skos:m B:1"], {"A:1": "Ada"},
    ),
    "kgtk": (
        "KGTK",
        {"k.tsv": "node1\tlabel\tnode2\tid\nQ1\t_near\tQ2\te1\n# A comment\ne1\tP9\tQ3\te2\n"
         'Q1\tlabel\t"Ada"\t\nQ1\tP2\t+5\t\nQ1\tP3\t@1.0/2.0\t\nQ2\t\tQ4\t\nQ2\tP1\t\t\n'},
        ["Q1 _near Q2", "Q2 _near Q1", "Q2 linked_to Q4"], {"Q1": "Ada"},
    ),
    "hetionet": (
        "Hetionet",
        {"v1-edges.sif": "source\tmetaedge\ttarget\nGene::1\tGr>G\tGene::2\n",
         "v1-nodes.tsv": "id\tname\tkind\nGene::1\tAda\tGene\n"},
        ["Gene::1 Gr>G Gene::2"], {"Gene::1": "Ada"},
    ),
    "string detailed links with names": (
        "STRING",
        {"9.protein.links.txt": "protein1 protein2 fusion combined_score\n9.A 9.B 0 150\n",
         "9.protein.info.txt": "#string_protein_id\tpreferred_name\tannotation\n9.A\tAda\tx, y\n"},
        ["9.A linked_to 9.B"], {"9.A": "Ada"},
    ),
    "string web export": (
        "STRING", {"s.tsv": "#node1\tnode2\tnode1_string_id\tcombined_score\nA\tB\t9.A\t0.9\n"},
        ["A linked_to B", "B linked_to A"],
    ),
    "snap undirected": (
        "SNAP", {"g.txt": "# Undirected graph: g.txt\n# FromNodeId ToNodeId\n1 2\n"},
        ["1 linked_to 2", "2 linked_to 1"],
    ),
    "snap signed": (
        "SNAP", {"g.txt": "# Directed graph: g\n# FromNodeId\tToNodeId\tSign\n1\t2\t-1\n"},
        ["1 linked_to 2"],
    ),
    "konect": (
        "KONECT", {"out.g": "% bip unweighted\n% 2 1 2\n1 1 \n1 2 \n"},
        ["left:1 linked_to right:1", "left:1 linked_to right:2"],
    ),
    "matrix market": (
        "Matrix Market",
        {"g.mtx": "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 1\n2 1\n"},
        ["1 linked_to 2", "2 linked_to 1"],
    ),
    "networkx edge list": (
        "networkx", {"g.edgelist": "a b {}\nb c {'weight': 2, 'color': 'red'}\n"},
        ["a linked_to b", "b linked_to c"],
    ),
    "networkx node-link": (
        "networkx",
        {"g.json": json.dumps(
            {"directed": False, "nodes": [{"id": 1, "name": "Ada"}, {"id": 2}],
             "edges": [{"source": 1, "target": 2}]})},
        ["1 linked_to 2", "2 linked_to 1"], {"1": "Ada"},
    ),
    "gephi": (
        "Gephi",
        {"edges.csv": "Source;Target;Type;Id;Label;Weight\n"
         "1;2;Undirected;0;;1,5\n2;3;Directed;1;R;1",
         "nodes.csv": "Id;Label;timeset\n1;Ada;\n"},
        ["1 linked_to 2", "2 linked_to 1", "2 R 3"], {"1": "Ada"},
    ),
    "neo4j-admin with header files": (
        "neo4j-admin",
        {"people_header.csv": "id:ID(P){id-type:long},name:string,:LABEL\n",
         "people.csv": "1,Ada,A;B\n2,Bob,A\n",
         "KNOWS-header.csv": ":END_ID(P),since:int,:START_ID(P)\n",
         "KNOWS-part000.csv": "2,2001,1\n", "KNOWS-part001.csv": "1,2002,2\n"},
        ["P:1 KNOWS P:2", "P:2 KNOWS P:1"], {"P:1": "Ada", "P:2": "Bob"},
    ),
    "apoc csv with a multiline property": (
        "apoc.export",
        {"a.csv": '"_id","_labels","name","bio","_start","_end","_type","name"\n'
         '"0",":A:B","Ada","x,\ny",,,,\n,,,,"0","1","R","x"\n'},
        ["0 R 1"], {"0": "Ada"},
    ),
    "apoc json array": (
        "apoc.export", {"a.json": json.dumps([*APOC_NODES, APOC_EDGE], indent=1)},
        ["0 R 1"], {"0": "Ada"},
    ),
    "apoc json by id": (
        "apoc.export",
        {"a.json": json.dumps({"nodes": dict(enumerate(APOC_NODES)), "rels": {"0": APOC_EDGE}})},
        ["0 R 1"], {"0": "Ada"},
    ),
    "apoc csv with names and titles": (
        "apoc.export",
        {"a.csv": "_id,_labels,name,title,_start,_end,_type\n0,:A,Ada,,,,\n1,:B,,Up,,,\n,,,,0,1,R"},
        ["0 R 1"], {"0": "Ada", "1": "Up"},
    ),
    "apoc json query": (
        "apoc.export", {"a.json": json.dumps({"r": APOC_EDGE | {"start": APOC_NODES[0]}})},
        ["0 R 1"], {"0": "Ada"},
    ),
    "neo4j-admin directory": (
        "neo4j-admin",
        {"people.csv": "id:ID(P),name\n1,Ada\n", "films.csv": "id:ID(F),title\n1,Up\n",
         "roles.csv": ":START_ID(P),:END_ID(F),:TYPE\n1,1,R\n"},
        ["people:1 R films:1"], {"people:1": "Ada", "films:1": "Up"},
    ),
    "gephi with kinds and blank labels": (
        "Gephi", {"e.csv": "Source,Target,Type,Kind,Id,Label\n1,2,Directed,R,0,\n"}, ["1 R 2"],
    ),
    "string api": (
        "STRING", {"s.tsv": "stringId_A\tstringId_B\tpreferredName_A\tscore\nA\tB\tAda\t0.9\n"},
        ["A linked_to B", "B linked_to A"], {"A": "Ada"},
    ),
    "browser pairs": (
        "Cypher results", {"r.csv": "p.name,m.title\nAda,Up\n"}, ["Ada linked_to Up"],
    ),
    "browser json with an incoming relationship": (
        "Cypher results",
        {"r.json": json.dumps([{"n": {"identity": 1, "properties": {"title": "Up"}},
                                "r": {"identity": 7, "start": 0, "end": 1, "type": "R"},
                                "m": {"identity": 0, "properties": {"name": "Ada"}}}])},
        ["0 R 1"], {"0": "Ada", "1": "Up"},
    ),
    "gds properties": (
        "Neo4j GDS", {"g.csv": ",sourceNodeId,targetNodeId,propertyValue\n0,1,2,0.5\n"},
        ["1 linked_to 2"],
    ),
    "cypher-shell plain": (
        "Cypher results",
        {"r.txt": 'a.name, type(r), b.name\n"Ada, L", "R", "Bob"\n"X", NULL, NULL\n'},
        ["Ada, L R Bob"],
    ),
    "cypher-shell verbose": (
        "Cypher results",
        {"r.txt": '+-----+\n| n.name | type(e) | m.title |\n+-----+\n| "Ada"  | "R" | "Up" |\n'
         '| "Bob"  | "R" | "Up" |\n+-----+\n\n2 rows\n'
         "ready to start consuming query after 9 ms, results consumed after another 1 ms\n"},
        ["Ada R Up", "Bob R Up"],
    ),
    "browser with ids and quoted strings": (
        "Cypher results",
        {"r.csv": 'r.weight,a.name,id(a),id(b),type(r)\n2,"""Ada""",0,1,"""R"""\n'},
        ["0 R 1"], {"0": "Ada"},
    ),
    "browser json": (
        "Cypher results", {"r.json": json.dumps([{"a.id": 1, "type(r)": "R", "b.id": 2}])},
        ["1 R 2"],
    ),
    "browser nodes": (
        "Cypher results",
        {"r.csv": "n,r,m\n(:A {name: Ada}),[:R {w: 1}],(:A {name: Bob})\n"},
        ["(:A {name: Ada}) R (:A {name: Bob})"],
    ),
    "sparql tsv": (
        "SPARQL results",
        {"q.tsv": f'?o\t?p\t?s\n<{E}b>\t<{E}r>\t<{E}a>\n"x: y"@en\t<{E}n>\t<{E}a>\n'},
        [f"{E}a {E}r {E}b"],
    ),
    "sparql with labels": (
        "SPARQL results",
        {"q.csv": f"who,whoLabel,how,what,whatLabel\n{E}a,Ada,{E}r,{E}b,Bob\n{E}a,Ada,{E}n,5,5\n"},
        [f"{E}a {E}r {E}b"], {f"{E}a": "Ada", f"{E}b": "Bob"},
    ),
    "sparql pairs": (
        "SPARQL results", {"q.csv": f"item,itemLabel,country\n{E}a,Ada,{E}b\n{E}c,Cy,\n"},
        [f"{E}a country {E}b"], {f"{E}a": "Ada"},
    ),
    "sparql json": (
        "SPARQL results",
        {"q.json": json.dumps({"head": {"vars": list("spo")},
                               "results": {"bindings": [SPARQL_BINDING]}})},
        [f"{E}s {E}p {E}o"],
    ),
    "graphrag csv": (
        "GraphRAG",
        {"r.csv": 'human_readable_id,source,target,description,weight\n0,A,B,"x\ny",2.0\n'},
        ["A linked_to B"],
    ),
    "kb2e with ids and truth": (
        "KB2E",
        {"entity2id.txt": "Ada\t0\nBob\t1\nCy\t2\n", "relation2id.txt": "r\t0\n",
         "train.txt": "0\t2\t0\n", "test.txt": "0\t1\t0\t1\n1\t2\t0\t-1\n"},
        ["0 0 2", "0 0 1"], {"0": "Ada", "1": "Bob", "2": "Cy"},
    ),
    "ogb homogeneous": (
        "OGB",
        {"raw/edge.csv": "0,1\n1,2\n", "raw/edge_reltype.csv": "0\n1\n",
         "raw/num-node-list.csv": "3\n", "mapping/nodeidx2entityid.csv": "node idx,id\n0,Q7\n"},
        ["0 0 1", "1 1 2"], {"0": "Q7"},
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", LAYOUTS.values(), ids=LAYOUTS)
def test_layout_is_read_and_named(write_directory, format_triples, get_notes, case):
    name, files, triples, *labels = case
    directory = write_directory(files)
    graph = load(directory if len(files) > 1 else directory / next(iter(files)))
    assert format_triples(graph) == set(triples)
    assert [graph.entity_labels] == (labels or [{}])
    assert f"in {name}'s layout" in get_notes()


def test_literals_become_attributes_and_several_labels_become_types(write_directory):
    directory = write_directory(LAYOUTS["kgtk"][1] | LAYOUTS["apoc json array"][1])
    assert load(directory / "k.tsv").literals().rows() == [
        ("Q1", "P2", "+5"),
        ("Q1", "P3", "@1.0/2.0"),
        ("Q1", "label", "Ada"),
    ]
    assert load(directory / "a.json").get_named_types().rows() == [
        ("0", "A"),
        ("0", "B"),
        ("1", "A"),
    ]


@pytest.mark.parametrize(
    ("content", "triple"),
    [
        ("node1\tlabel\tnode2\n1\tr\t2\n", "1 r 2"),
        (f"subject,predicate,object\n{E}a,{E}r,text\n", f"{E}a {E}r text"),
        ("source,target,type\na,b,likes\n", "a likes b"),
        ("head,head_type,relation,tail,tail_type\nAda,Person,r,Up,Film\n", "Ada r Up"),
    ],
)
def test_plain_triples_match_no_template(
    write_directory, format_triples, get_notes, content, triple
):
    assert format_triples(load(write_directory({"a.csv": content}) / "a.csv")) == {triple}
    assert "layout" not in get_notes()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": "a:START_ID,b:START_ID,:END_ID\n1,2,3\n"}, "composite ids"),
        ({"a.txt": 'p\n(:A {name: "Ada"})-[:R]->(:A {name: "Bob"})\n'}, "whole nodes or paths"),
        ({"a.txt": 'a, r, b\n(:A {name: "Ada", born: 1}), [:R], (:A)\n'}, "whole nodes or paths"),
        ({"edge.csv": "0,1\n", "num-node-list.csv": "2\n2\n"}, "collection of 2 graphs"),
        ({"edges.json": '{"source": 1, "target": 2}\n{"source"'}, "no file of training"),
    ],
)
def test_unsupported_form_is_refused_by_name(write_directory, files, message):
    with pytest.raises(InputError, match=message):
        load(write_directory(files))


def test_every_layout_is_documented(request):
    page = (request.config.rootpath / "docs/reference/sources.md").read_text()
    assert [layout.name for layout in load_layouts() if layout.name not in page] == []
