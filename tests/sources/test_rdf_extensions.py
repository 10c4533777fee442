"""RDF-star, OWL's existential restrictions and the remote contexts of JSON-LD."""

import json

import pyoxigraph as ox
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgdb.errors import InputError
from kgdb.formats.rdf.contexts import LocalContexts
from kgdb.formats.rdf.namespaces import RDF
from kgdb.graph.core import Axiom
from kgdb.sources.rdf import create_quad_reader
from tests.formats.rdf.helpers import EX, PREFIXES
from tests.sources.file_helpers import format_triples, write_and_load

A, B, C, P, Q, G = (f"<{EX}{name}>" for name in "abcpqg")
STAR_DOCUMENTS = {
    "quoted.ttl": f"{A} {P} {B} . << {A} {P} {B} >> {Q} {C} . << {A} {P} {C} >> {Q} 1 .",
    "annotated.ttl": f"{A} {P} {B} ~ <{EX}r> {{| {Q} {C} |}} . {C} {Q} << {A} {P} {C} >> .",
    "graph.trig": f"{G} {{ {A} {P} {B} {{| {Q} {C} |}} . << {A} {P} {C} >> {Q} 1 }}",
    "star.nt": f'{A} {P} {B} .\n<< {A} {P} {B} >> {Q} {C} .\n<<{A} {P} {C}>> {Q} "1" .\n',
    "star.nq": f"{A} {P} {B} .\n<< {A} {P} {B} >> {Q} {C} {G} .\n{C} {Q} << {A} {P} {C} >> _:g .\n",
    "terms.nt": f"{A} {P} {B} .\n_:r <{RDF}reifies> <<( {A} {P} {B} )>> .\n_:r {Q} {C} .\n"
    f"_:r <{RDF}reifies> <<( {A} {P} {C} )>> .\n_:r {Q} {A} .\n",
}


def read_quads(path):
    reader = create_quad_reader(path, format=None, base=None, skip_bad=False)
    return {row for batch in reader for row in batch.rows()}


@pytest.mark.parametrize("name", STAR_DOCUMENTS)
def test_rdf_star_gives_only_asserted_triples(tmp_path, get_notes, name):
    graph = write_and_load(tmp_path, name, STAR_DOCUMENTS[name])
    assert format_triples(graph) == {"a ns0:p b"}
    assert "2 annotations describe 2 quoted triples" in get_notes()
    assert "1 of the quoted triples are not asserted" in get_notes()
    assert read_quads(tmp_path / name) == read_quads(tmp_path / name)


@pytest.mark.parametrize("name", ["a.ttl", "a.nt"])
def test_nested_triple_terms_are_reified_with_stable_ids(tmp_path, name):
    (path := tmp_path / name).write_text(f'<< << _:x {P} "v w"@en >> {Q} {B} >> {Q} {C} .\n')
    quads = read_quads(path)
    assert quads == read_quads(path)
    objects = {
        (value, form) for _, predicate, value, form, _ in quads if predicate == f"{RDF}object"
    }
    assert objects == {("v w", "@en"), (f"{EX}b", None)}


def test_rdf_star_without_asserted_triples_names_the_remedy(tmp_path):
    with pytest.raises(InputError, match=r"not asserted, so they are not facts.* To assert one"):
        write_and_load(tmp_path, "a.ttl", f"<< {A} {P} {B} >> {Q} 1 .")


def restrict(filler="ex:d", kind="someValuesFrom", property="ex:p"):
    return f"[ a owl:Restriction ; owl:onProperty {property} ; owl:{kind} {filler} ]"


def intersect(*members):
    return f"[ owl:intersectionOf ( {' '.join(members)} ) ]"


C_P_D = {"c ex:p d"}
RESTRICTIONS = {
    f"ex:c rdfs:subClassOf {restrict()}": C_P_D,
    f"ex:c rdfs:subClassOf {restrict(kind='hasValue')}": C_P_D,
    f"ex:c rdfs:subClassOf {restrict('ex:d ; owl:minQualifiedCardinality 2', 'onClass')}": C_P_D,
    f"{restrict()} owl:equivalentClass ex:c": C_P_D,
    f"ex:c owl:equivalentClass {intersect('ex:e', intersect('ex:f', restrict()))}": C_P_D,
    f"ex:c owl:intersectionOf ({restrict()}). ex:e rdfs:subClassOf {intersect('ex:c')}": C_P_D,
    "ex:c rdfs:subClassOf ex:r . ex:r owl:onProperty ex:p ; owl:someValuesFrom ex:d": C_P_D,
    f"ex:c rdfs:subClassOf {restrict()} ; ex:p ex:d": C_P_D,
    f"ex:c rdfs:subClassOf {restrict(property='<urn:x:p>')}": {"c ns0:p d"},
    f"ex:c rdfs:subClassOf {restrict(kind='allValuesFrom')}": set(),
    f"ex:c rdfs:subClassOf {restrict('ex:d ; owl:qualifiedCardinality 0', 'onClass')}": set(),
    f"ex:c rdfs:subClassOf {restrict('ex:d ; owl:maxQualifiedCardinality 1', 'onClass')}": set(),
    f"ex:c rdfs:subClassOf [ owl:complementOf {restrict()} ]": set(),
    f"ex:c rdfs:subClassOf [ owl:unionOf ( ex:e {restrict()} ) ]": set(),
    f"ex:c owl:disjointWith {restrict()}": set(),
    f"{restrict()} rdfs:subClassOf ex:c": set(),
    f"ex:c rdfs:subClassOf {restrict(restrict())}": set(),
    f"ex:c rdfs:subClassOf {restrict(property='[ owl:inverseOf ex:p ]')}": set(),
    f"ex:c rdfs:subClassOf {restrict('owl:Thing')}, {restrict('xsd:int')}": set(),
    f"ex:c rdfs:subClassOf {restrict()} . ex:d a rdfs:Datatype": set(),
    f"ex:c rdfs:subClassOf {restrict('1', 'hasValue')}": set(),
    f"ex:c owl:intersectionOf _:l . _:l rdf:first {restrict()} ; rdf:rest _:l": C_P_D,
}


@pytest.mark.parametrize("axiom", RESTRICTIONS)
def test_only_existential_restrictions_give_links(tmp_path, axiom):
    graph = write_and_load(tmp_path, "a.ttl", f"{PREFIXES} ex:a ex:q ex:b . {axiom} .")
    assert format_triples(graph) - {"a ex:q b"} == RESTRICTIONS[axiom]


def test_restriction_links_have_labels_but_no_inverse_axiom(tmp_path):
    text = f"""{PREFIXES} ex:c rdfs:subClassOf {restrict()}, {restrict(property="ex:q")} .
        ex:p a owl:TransitiveProperty ; owl:inverseOf ex:q ; rdfs:label "part of" ."""
    graph = write_and_load(tmp_path, "a.ttl", text)
    assert graph.axioms == [Axiom("transitive", "ex:p", "ex:p")]
    assert graph.relation_labels["ex:p"] == "part of"


URL = f"{EX}context.jsonld?v=1"
CONTEXT = {"@version": 1.1, "ex": EX, "knows": {"@id": "ex:knows", "@type": "@id"}}
PERSON = {"@id": f"{EX}a", "knows": f"{EX}b"}


@pytest.fixture
def context_path(tmp_path):
    (path := tmp_path / "context.json").write_text(json.dumps({"@context": CONTEXT}))
    return path


@pytest.mark.parametrize(
    "context", ["https://schema.org", "http://schema.org/", ["https://schema.org/", {"x": EX}]]
)
def test_json_ld_uses_bundled_schema_org_context(tmp_path, context):
    person = {"id": f"{EX}a", "knows": {"id": f"{EX}b"}, "sameAs": f"{EX}c", "name": "Ann"}
    document = [{"@context": context, "type": "Person", **person}]
    graph = write_and_load(tmp_path, "a.json", json.dumps(document))
    prefix = next(p for p, namespace in graph.prefixes.items() if namespace == "http://schema.org/")
    assert format_triples(graph) == {
        "a rdf:type http://schema.org/Person",
        f"a {prefix}:knows b",
        f"a {prefix}:sameAs c",
    }
    assert graph.entity_labels == {f"{EX}a": "Ann"}


@pytest.mark.parametrize(
    "document",
    [
        {"@context": URL, **PERSON},
        {**PERSON, "@context": ["https://schema.org", URL]},
        {"@context": {"@version": 1.1, "@import": URL}, **PERSON},
        {"@context": {"x": {"@id": "urn:x", "@context": URL}}, "x": [PERSON]},
        {"@context": "https://schema.org", **PERSON},
        PERSON,
        [PERSON],
    ],
)
def test_json_ld_uses_context_file(tmp_path, context_path, document):
    graph = write_and_load(tmp_path, "a.jsonld", json.dumps(document), context=context_path)
    assert [triple.split(":")[-1] for triple in format_triples(graph)] == ["knows b"]


def test_json_ld_maps_each_url_to_its_context(tmp_path, context_path):
    text = json.dumps({"@context": ["urn:other", URL], **PERSON})
    other = {"@context": {"@base": "urn:ignored"}}
    for context in ([f"{URL}={context_path}", other], {URL: context_path, "urn:other": other}):
        graph = write_and_load(tmp_path, "a.jsonld", text, context=context)
        assert format_triples(graph) == {"a ex:knows b"}


@pytest.mark.parametrize(
    ("context", "message"),
    [
        (None, "needs the context urn:a, .* --context 'urn:a=FILE'"),
        ({"@context": {}}, "needs the context urn:a"),
        ({"urn:a": {"@context": "urn:a"}}, "cycle"),
        ({"urn:a": CONTEXT}, 'has no "@context"'),
        ([{"@context": {}}] * 2, "2 contexts were given without a URL"),
        ("missing.json", "Cannot read missing.json"),
        (f"{EX}context", "takes a file, not the URL"),
    ],
)
def test_json_ld_rejects_missing_and_invalid_contexts(tmp_path, context, message):
    text = json.dumps({"@context": ["urn:a", "urn:b"], **PERSON})
    with pytest.raises(InputError, match=message):
        write_and_load(tmp_path, "a.jsonld", text, context=context)


@given(st.integers(1, 400), st.sampled_from([None, 2]), st.text('é"\\@context: ', max_size=20))
def test_inlining_is_independent_of_block_boundaries(block_size, indent, text):
    def encode(context):
        node = {"@context": context, "@id": "urn:a", "urn:p": f'{text}"@context": "{URL}"'}
        return json.dumps([node] * 3, indent=indent, ensure_ascii=False).encode()

    content = encode([URL, None, CONTEXT])
    blocks = [content[start : start + block_size] for start in range(0, len(content), block_size)]
    inlined = b"".join(LocalContexts({URL: CONTEXT}).inline(lambda: blocks, "a")())
    assert json.loads(inlined) == json.loads(encode([CONTEXT, None, CONTEXT]))
    assert inlined.count(b"\n") == content.count(b"\n")
    assert len(list(ox.parse(inlined, ox.RdfFormat.JSON_LD))) == 3


def test_json_ld_reports_ignored_annotations(tmp_path, get_notes):
    document = {"@id": f"{EX}a", f"{EX}p": {"@id": f"{EX}b", "@annotation": {f"{EX}q": 1}}}
    graph = write_and_load(tmp_path, "a.jsonld", json.dumps(document))
    assert format_triples(graph) == {"a ns0:p b"}
    assert "ignores the 1 values of @annotation" in get_notes()
