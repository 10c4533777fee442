"""Loading RDF sources, and the parsers and writers of their syntaxes."""

import bz2
import gzip
import io
import json
import lzma
import os
import sys
import threading

import pyoxigraph as ox
import pytest
import rdflib
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from kgdb import sources
from kgdb.errors import InputError
from kgdb.formats import decompression
from kgdb.formats.rdf import line_parser, stream_parser, syntaxes, writer
from kgdb.formats.rdf.namespaces import RDF, RDF_TYPE, PrefixMap
from kgdb.formats.rdf.rejections import RejectionLog
from kgdb.graph.hierarchy import Hierarchy
from kgdb.graph.operations import get_named_triples
from kgdb.sources.rdf import create_quad_reader, is_rdf, spool_source
from kgdb.utils import progress
from tests.formats.rdf import helpers
from tests.formats.rdf.helpers import (
    EX,
    PEOPLE,
    PREFIXES,
    assert_same_rdf_graph,
    canonicalize_quads,
    write_turtle,
)
from tests.sources.file_helpers import format_triples, write_and_load

TRIPLE_LINE = f"<{EX}a> <{EX}p> <{EX}b> .\n"
XML = (
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:ex="%s">\n'
    '<rdf:Description rdf:about="%sa">\n<ex:p rdf:resource="%sb"/>\n{}\n</rdf:Description>\n'
    "</rdf:RDF>"
).replace("%s", EX)


def build_quad(predicate, value):
    return ox.Quad(ox.NamedNode(f"{EX}a"), ox.NamedNode(predicate), value)


@pytest.fixture
def notes():
    messages = []
    with progress.use_listener(lambda e: messages.append(e.text) if hasattr(e, "text") else None):
        yield messages


def test_load_extracts_triples_types_labels_attributes_and_axioms(tmp_path, notes):
    graph = sources.load(write_turtle(tmp_path))
    assert (graph.name, graph.origin) == ("people", str(tmp_path / "people.ttl"))
    assert format_triples(graph) == {
        *("ann rdf:type Person", "bob rdf:type Person", "Person rdfs:subClassOf Agent"),
        *("ann ex:knows bob", "ann other:knows cy", "ann ex:parentOf cy"),
        *("bob ex:childOf dee", "bob ex:marriedTo cy"),
    }
    assert "8 distinct facts are left to learn from" in notes[-1]
    assert graph.entity_labels == {f"{EX}ann": "Ann", f"{EX}bob": "Bob"}
    assert graph.relation_labels["ex:parentOf"] == "is a parent of"
    assert graph.relations[graph.relation_names.resolve_name("childOf")] == "ex:childOf"
    assert graph.get_named_types().rows() == [
        (f"{EX}Person", "http://www.w3.org/2002/07/owl#Class"),
        (f"{EX}ann", f"{EX}Person"),
        (f"{EX}bob", f"{EX}Person"),
    ]
    assert {(f"{EX}ann", "ex:age", "040"), (f"{EX}ann", "ex:nick", "Annie")} < set(
        graph.literals().rows()
    )
    assert graph.axioms == [
        ("inverse", "ex:parentOf", "ex:childOf"),
        ("subproperty", "ex:marriedTo", "ex:knows"),
        ("symmetric", "ex:marriedTo", "ex:marriedTo"),
        ("transitive", "other:knows", "other:knows"),
    ]
    assert set(Hierarchy.from_graph(graph).edges["kind"]) == {"instanceOf", "subClassOf"}


def test_plumbing_option_keeps_structural_triples(tmp_path):
    path = write_turtle(tmp_path)
    links = [quad for quad in ox.parse(path=path) if not isinstance(quad.object, ox.Literal)]
    assert len(sources.load(path, plumbing=True).triples) == len(links)
    with pytest.raises(InputError, match=r"no facts to learn from.*--plumbing"):
        sources.load(write_turtle(tmp_path, "[] ex:p ex:b ."))


@pytest.mark.parametrize("syntax", syntaxes.SYNTAXES, ids=lambda syntax: syntax.title)
def test_load_detects_syntax_and_compression(tmp_path, syntax):
    expected = sources.load(write_turtle(tmp_path))
    quads = ox.parse(PREFIXES + PEOPLE, ox.RdfFormat.TURTLE)
    text = ox.serialize(quads, format=ox.RdfFormat.from_extension(syntax.extension))
    files = {
        f"a.{syntax.extension.upper()}": text,
        f"b.{syntax.extension}.gz": gzip.compress(text),
        f"c.{syntax.extension}.bz2": bz2.compress(text),
        "d.xz": lzma.compress(text),
        "e.txt": b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        "f.owl": text,
    }
    for name, content in files.items():
        graph = write_and_load(tmp_path, name, content)
        assert (graph.name, graph.entities) == (name[0], expected.entities)
        assert (len(graph.triples), len(graph.attributes)) == (8, len(expected.attributes))


@pytest.mark.parametrize("extension", ["ttl", "rdf", "jsonld"])
def test_blank_node_ids_are_file_scoped_and_stable(tmp_path, extension, monkeypatch):
    monkeypatch.setattr(stream_parser, "BATCH_QUADS", 3)
    graph = rdflib.Graph().parse(write_turtle(tmp_path))
    text = graph.serialize(format={"ttl": "ttl", "rdf": "xml", "jsonld": "json-ld"}[extension])
    if extension == "jsonld":
        nested = ", ".join(f'"{EX}{key}": {{"{EX}p": {{"@id": "{EX}{key}"}}}}' for key in "abcdef")
        text = f'[{text[1:-1]}, {{"@id": "{EX}s", {nested}}}]'
    first, repeated, second = (
        write_and_load(tmp_path, f"{n}.{extension}", text, plumbing=True) for n in "aab"
    )
    assert_same_rdf_graph(repeated, first)
    blank = [{name for name in g.entities if name.startswith("_:")} for g in (first, second)]
    assert len(blank[0]) == len(blank[1]) >= 4
    assert not blank[0] & blank[1]


def test_load_assigns_splits_by_file_name(tmp_path):
    for name, tails in {"train.nt": "abc", "dev.ttl": "d", "test.nt": "ce", "more.nt": "f"}.items():
        (tmp_path / name).write_text("".join(f"<{EX}s> <{EX}p> <{EX}{tail}> .\n" for tail in tails))

    def get_tails(split):
        graph = sources.load(tmp_path)
        return "".join(
            tail[-1] for tail in get_named_triples(graph, graph.get_triples(split))["tail"]
        )

    assert list(map(get_tails, ["train", "valid", "test"])) == ["abf", "d", "ce"]
    (tmp_path / "train.nt").rename(tmp_path / "some.nt")
    assert get_tails("train") == "abcdef"


@pytest.mark.parametrize("training_file", ["train.nt", "other.nt"])
def test_load_reads_negative_files_as_negatives(tmp_path, training_file):
    files = {training_file: "ab", "test.nt": "c", "test_negatives.nt": "de", "dev-neg.ttl.bz2": "f"}
    for name, tails in files.items():
        content = "".join(f"<{EX}s> <{EX}p> <{EX}{tail}> .\n" for tail in tails).encode()
        if "neg" in name:
            content += f'<{EX}s> <{EX}age> "1" .\n<{EX}s> <{RDF_TYPE}> _:x .'.encode()
        (tmp_path / name).write_bytes(bz2.compress(content) if name.endswith("bz2") else content)
    graph = sources.load(tmp_path)
    assert format_triples(graph) == {f"s ns0:p {tail}" for tail in "abc"}
    assert graph.attributes.is_empty()
    assert {
        split: "".join(tail[-1] for tail in get_named_triples(graph, triples)["tail"])
        for split, triples in graph.negatives.items()
    } == {"test": "de", "valid": "f"}
    imported = create_quad_reader(tmp_path, format=None, base=None, skip_bad=False)
    assert sum(map(len, imported)) == 3
    assert imported.rejections.counts_by_reason == {"negatives": 7}


BAD_IRI = f"{EX}New York"
INVALID_JSON_LD = {
    "subject": ({"@id": BAD_IRI, "p": 1}, BAD_IRI),
    "predicate": ({BAD_IRI: 1}, BAD_IRI),
    "term": ({"first name": 1}, "first name"),
    "blank predicate": ({"_:p": 1}, "_:p"),
    "object": ({"p": {"@id": BAD_IRI}}, BAD_IRI),
    "object with brackets": ({"p": {"@id": f"{EX}x> <{EX}g"}}, "x> <"),
    "reverse": ({"@reverse": {"p": {"@id": BAD_IRI}}}, BAD_IRI),
    "type": ({"@type": BAD_IRI}, BAD_IRI),
    "datatype": ({"p": {"@value": "x", "@type": BAD_IRI}}, BAD_IRI),
    "graph": ({"@id": BAD_IRI, "@graph": {"@id": f"{EX}a", "p": 1}}, BAD_IRI),
    "language": ({"p": {"@value": "x", "@language": "en_US"}}, "en_US"),
    "default language": ({"@context": {"@language": "en_US"}, "p": "x"}, "en_US"),
    "blank node": ({"p": {"@id": "_:a b"}}, "a b"),
}


@pytest.mark.parametrize("case", INVALID_JSON_LD)
def test_json_ld_rejects_invalid_terms(tmp_path, case):
    node, value = INVALID_JSON_LD[case]
    valid = {"@id": f"{EX}a", "p": {"@value": "x", "@language": "en-US"}}
    document = {"@context": {"@vocab": EX}, "@graph": [{"@id": f"{EX}a", **node}, valid]}
    with pytest.raises(InputError, match=f"a.jsonld: .*{value}.*--skip-bad"):
        write_and_load(tmp_path, "a.jsonld", json.dumps(document))
    batches = create_quad_reader(tmp_path / "a.jsonld", format=None, base=None, skip_bad=True)
    rows = [row for batch in batches for row in batch.rows()]
    assert rows == [(f"{EX}a", f"{EX}p", "x", "@en-us", None)]
    assert batches.rejections.counts_by_reason == {"bad syntax": 1}
    assert value in batches.rejections.messages[0]


def test_json_ld_reports_undefined_keys(tmp_path, notes):
    document = {"@id": f"{EX}a", f"{EX}p": {"@id": f"{EX}b"}, "colour": ["red", "blue"]}
    assert format_triples(write_and_load(tmp_path, "a.jsonld", json.dumps(document))) == {
        "a ns0:p b"
    }
    assert "key 'colour', so JSON-LD ignores its 2 values" in notes[0]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a<![CDATA[<b> & ]]>c", "a<b> & c"),
        ("\n <![CDATA[a]]]]><![CDATA[>]]>\n", "\n a]]>\n"),
        ("&amp;<![CDATA[&amp;]]>", "&&amp;"),
        ("a<!-- comment -->b<?target data?>c", "abc"),
    ],
)
def test_rdf_xml_concatenates_text_and_cdata(tmp_path, content, expected):
    graph = write_and_load(tmp_path, "a.rdf", XML.format(f"<ex:q>{content}</ex:q>"))
    assert graph.literals().rows() == [(f"{EX}a", "ex:q", expected)]


def test_load_chooses_rdf_or_tables_in_a_directory(tmp_path, notes):
    write_turtle(tmp_path, "ex:a ex:p ex:b .", "a.ttl")
    (tmp_path / "b.nt").write_text(TRIPLE_LINE.replace("b>", "c>"))
    (tmp_path / "labels.tsv").write_text("x\tr\ty\n")
    assert format_triples(sources.load(tmp_path)) == {"a ex:p b", "a ex:p c"}
    assert "not labels.tsv" in notes[0]
    (tmp_path / "train.txt").write_text("x\tr\tz\n")
    assert format_triples(sources.load(tmp_path)) == {"x r z"}


def test_load_reads_standard_input_pipes_and_rdflib(tmp_path, monkeypatch):
    path = write_turtle(tmp_path)
    expected = sources.load(path, name="graph")
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(path.read_bytes())))
    )
    with spool_source("-") as copy:
        for _ in range(2):
            assert_same_rdf_graph(sources.load(copy), expected)
    os.mkfifo(pipe := tmp_path / "graph")
    threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()], daemon=True).start()
    assert_same_rdf_graph(sources.load(pipe, format="Turtle"), expected)
    dataset = rdflib.Dataset()
    dataset.graph(EX).parse(path)
    for parsed in (rdflib.Graph().parse(path), dataset):
        graph = sources.load(parsed)
        assert (format_triples(graph), graph.axioms) == (format_triples(expected), expected.axioms)


def test_load_resolves_relative_iris(tmp_path):
    assert format_triples(write_and_load(tmp_path, "a.ttl", "<a> <p> <b> .", base=EX)) == {
        "a ns0:p b"
    }
    assert sources.load(tmp_path / "a.ttl").entities[0] == (tmp_path / "a").as_uri()
    with pytest.raises(InputError, match="no absolute IRI"):
        sources.load(tmp_path / "a.ttl", base="here")


INVALID_FILES = {
    "a.nt": (
        TRIPLE_LINE + "\n# note\n" + TRIPLE_LINE.replace("b>", "b c>"),
        "line 4: .*--skip-bad",
    ),
    "b.nt": (TRIPLE_LINE.encode() + TRIPLE_LINE.encode().replace(b"b>", b"\xe9>"), "line 2"),
    "c.nt": (TRIPLE_LINE + TRIPLE_LINE.replace(" .", f" <{EX}g> ."), "line 2"),
    "a.ttl": (PREFIXES + "\nex:a nope:p ex:b .", "line 8: The prefix nope"),
    "d.nt": (f"<< {TRIPLE_LINE}", "line 1"),
    "a.trig": (PREFIXES + "ex:g {\nex:a ex:p }", "line 8: .*cannot be read past"),
    "a.rdf": (XML.format("<ex:p>1</ex:q>"), "line 4: mismatched tag"),
    "b.rdf": (XML.format('<ex:p rdf:resource="a b"/>'), "line 4: .*IRI"),
    "c.rdf": (XML.format("").removesuffix("</rdf:RDF>"), "line 6"),
    "d.rdf": ('<?xml version="1.0" encoding="rot13"?>' + XML, "unknown encoding"),
    "a.owl": ('<?xml version="1.0"?>\n<Ontology\n ontologyIRI="urn:o"/>', "OWL/XML"),
    "b.owl": (f"Prefix(:=<{EX}>)", "functional"),
    "c.owl": (f"Prefix: ex: <{EX}>", "Manchester"),
    "a.jsonld": ('{"@id": "urn:a",\n"urn:p": }', "line 2"),
    "a.nt.gz": (gzip.compress(TRIPLE_LINE.encode() * 99)[:-9], "damaged"),
    "a.nt.zst": (b"\x28\xb5\x2f\xfd", "Unpack it"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_errors_name_the_file_and_the_line(tmp_path, name):
    content, message = INVALID_FILES[name]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        write_and_load(tmp_path, name, content)


def test_skip_bad_lists_skipped_lines(tmp_path, notes):
    text = f'{TRIPLE_LINE}<{EX}a> <{EX}p> "open\n{TRIPLE_LINE.replace("b>", "c>")}junk\n'
    assert format_triples(write_and_load(tmp_path, "a.nt", text, skip_bad=True)) == {
        "a ns0:p b",
        "a ns0:p c",
    }
    text = PREFIXES + "ex:a ex:p ex:b .\nex:a no:p ex:x ; ex:p ex:y .\nex:a ex:p ex:c ."
    assert format_triples(write_and_load(tmp_path, "a.ttl", text, skip_bad=True)) == {
        "a ex:p b",
        "a ex:p c",
    }
    locations = [
        note.split("/")[-1] for note in (n.split(": ")[0] for n in notes) if "line" in note
    ]
    assert locations == ["a.nt, line 2", "a.nt, line 4", "a.ttl, line 8"]
    with pytest.raises(InputError, match="cannot be read past"):
        write_and_load(tmp_path, "a.trig", INVALID_FILES["a.trig"][0], skip_bad=True)


def test_load_fetches_no_external_document(tmp_path):
    other = write_turtle(tmp_path).as_uri()
    (context := tmp_path / "context.json").write_text('{"@context": {"p": "urn:p"}}')
    documents = {
        "a.rdf": f'<!DOCTYPE r [<!ENTITY x SYSTEM "{other}">]>' + XML.format("<ex:p>&x;</ex:p>"),
        "a.jsonld": f'{{"@context": "{context.as_uri()}", "@id": "urn:a", "p": 1}}',
    }
    for name, text in documents.items():
        with pytest.raises(InputError, match="fetches nothing"):
            write_and_load(tmp_path, name, text)
    text = f"{PREFIXES}<> owl:imports <{other}> . ex:a ex:p ex:b ."
    assert format_triples(write_and_load(tmp_path, "a.ttl", text)) == {"a ex:p b"}


def test_load_rejects_unbounded_expansion(tmp_path, monkeypatch):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(7))
    with pytest.raises(InputError, match="entities expand"):
        write_and_load(
            tmp_path, "a.rdf", f'<!DOCTYPE r [<!ENTITY e0 "x">{entities}]>' + XML.format("")
        )
    monkeypatch.setattr(decompression, "BASE_DECOMPRESSED_BYTES", 0)
    with pytest.raises(InputError, match="expands more than"):
        write_and_load(tmp_path, "a.nt.gz", gzip.compress(b"#" * (9 << 20)))
    monkeypatch.setattr(line_parser, "MAX_LINE_BYTES", 99)
    with pytest.raises(InputError, match="one triple on each line"):
        write_and_load(tmp_path, "a.nt", TRIPLE_LINE.strip() * 2)


@pytest.mark.parametrize("encoding", ["utf-8", "ISO-8859-1", "utf-16"])
def test_rdf_xml_decodes_encodings_and_entities(tmp_path, encoding):
    head = f"<?xml version='1.0' encoding='{encoding}'?><!DOCTYPE r [<!ENTITY e 'é \"e\"'>]>"
    graph = write_and_load(
        tmp_path, "a.rdf", (head + XML.format("<ex:q>&e;\r\né</ex:q>")).encode(encoding)
    )
    assert graph.literals().rows() == [(f"{EX}a", "ex:q", 'é "e"\né')]


def test_load_rejects_rdf_options_for_other_sources(tmp_path):
    (tmp_path / "a.csv").write_text("a,r,b\n")
    for source in ("world", tmp_path / "a.csv", [("a", "r", "b")]):
        assert not is_rdf(source)
        with pytest.raises(InputError, match="--format is for RDF"):
            sources.load(source, format="turtle")
    with pytest.raises(InputError, match=r"typo\.ttl"):
        sources.load(tmp_path / "typo.ttl", skip_bad=True)
    with pytest.raises(InputError, match="Did you mean 'turtle'"):
        sources.load(write_turtle(tmp_path), format="turtel")


@given(st.lists(helpers.quads, max_size=12), st.sampled_from(["nq", "trig", "jsonld"]))
def test_reader_and_writer_round_trip_quads(tmp_path_factory, quads, extension):
    path = tmp_path_factory.mktemp("trip") / f"a.{extension}"
    ox.serialize(quads, path)
    batches = list(create_quad_reader(path, format=None, base=None, skip_bad=False))
    writer.write_quads(batches, path, syntaxes.get_syntax(extension), {"ex": EX})
    assert helpers.read_canonical_quads(path) == canonicalize_quads(quads)


@settings(phases=[Phase.explicit, Phase.generate])
@given(helpers.quads)
@example(build_quad(f"{EX}p", ox.Literal(" ")))
@example(build_quad(f"{EX}p", ox.Literal("\n a\t")))
@example(build_quad(f"{EX}p", ox.Literal("<a/>", datatype=ox.NamedNode(f"{RDF}XMLLiteral"))))
@example(build_quad(RDF_TYPE, ox.NamedNode(f"{RDF}Description")))
@example(build_quad(RDF_TYPE, ox.NamedNode(f"{EX}1")))
@example(build_quad(f"{RDF}parseType", ox.Literal("a")))
def test_rdf_xml_writer_is_lossless_or_raises(tmp_path_factory, quad):
    path, quads = tmp_path_factory.mktemp("trip") / "a.rdf", [ox.Quad(*quad.triple)]
    try:
        writer.write_quads(
            [stream_parser.build_quad_frame(quads)], path, syntaxes.RDF_XML, {"ex": EX}
        )
    except InputError:
        assert not path.exists()
    else:
        batches = list(create_quad_reader(path, format=None, base=None, skip_bad=False))
        writer.write_quads(batches, path := path.with_suffix(".nt"), syntaxes.N_TRIPLES, {})
        assert helpers.read_canonical_quads(path) == canonicalize_quads(quads)


@given(helpers.quads, st.data())
def test_line_fast_path_matches_the_parser_on_corrupted_lines(quad, data):
    line = f"{quad} .".encode()
    for offset in data.draw(st.lists(st.integers(0, len(line)), min_size=6, max_size=6)):
        damaged = (
            line[:offset]
            + bytes([b' "\\<>%#:@.^\r\t\xe9'[offset % 14]])
            + line[offset + offset % 2 :]
        )
        try:
            expected = stream_parser.build_quad_frame(
                list(ox.parse(damaged, ox.RdfFormat.N_QUADS))
            ).rows()
        except SyntaxError:
            expected = []
        batches = line_parser.parse_lines(
            [damaged], syntaxes.N_QUADS, "", RejectionLog(skip_bad=True)
        )
        assert [row for batch in batches for row in batch.rows()] == expected


@given(
    st.lists(helpers.iris.map(lambda node: node.value), unique=True),
    st.dictionaries(
        st.sampled_from(["", "a", "a_", "a__b", "ns0", "rdf", "KGDB"]),
        st.sampled_from([EX, f"{EX}a#", "urn:x:"]),
    ),
)
def test_prefixed_names_expand_to_their_iris(iris, declared):
    prefixes = PrefixMap(declared)
    prefixes.bind_namespaces(iris)
    repeated = PrefixMap(prefixes.namespaces)
    assert [repeated.expand_name(prefixes.get_stored_name(iri)) for iri in iris] == iris
    assert [repeated.expand_name(prefixes.get_prefixed_name(iri), ":") for iri in iris] == iris


def test_load_reads_public_datasets(data):
    directory = data / "rdf"
    graphs = [sources.load(path) for path in sorted((directory / "schemaorg").iterdir())]
    assert len(graphs) == 5
    for graph in graphs:
        assert format_triples(graph) == format_triples(graphs[0])
        assert graph.entity_labels == graphs[0].entity_labels
    assert "ub:advisor" in sources.load(directory / "lubm").relations
    assert {axiom.kind for axiom in sources.load(directory / "aifb").axioms} == {"inverse"}


def test_load_reads_xml_literal_under_namespace_entity(tmp_path):
    path = tmp_path / "graph.rdf"
    path.write_text(
        '<!DOCTYPE rdf:RDF [<!ENTITY e "http://e.org/">]>'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:e="&e;">'
        '<rdf:Description rdf:about="&e;a"><e:p rdf:resource="&e;b"/>'
        '<e:x rdf:parseType="Literal"><b>c</b></e:x></rdf:Description></rdf:RDF>'
    )
    graph = sources.load(path)
    assert (graph.entities, graph.relations) == (["http://e.org/a", "http://e.org/b"], ["e:p"])
    assert graph.literals()["value"].to_list() == ["<b>c</b>"]


def test_load_prefers_rdf_dump_to_its_table_of_labelled_nodes(tmp_path):
    (tmp_path / "dump.ttl").write_text("@prefix e: <http://e.org/> .\ne:a e:p e:b .\n")
    (tmp_path / "trainingSet.tsv").write_text("e:a\t1\tyes\n")
    assert sources.load(tmp_path).relations == ["e:p"]
