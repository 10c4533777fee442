"""Small RDF documents, hypothesis strategies, and comparisons independent of kgdb's reader."""

import pyoxigraph as ox
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from kgdb.formats.rdf.namespaces import XSD
from tests.db.helpers import assert_same_graph

EX = "http://example.org/"
PREFIXES = f"""\
@prefix ex: <{EX}> .
@prefix other: <http://example.com/terms#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdf: <http://www.w3.org/1999/02/22-rdf-syntax-ns#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix xsd: <{XSD}> .
"""
PEOPLE = """
ex:ann a ex:Person, owl:NamedIndividual ; rdfs:label "Anna"@de, "Ann"@en ;
    ex:knows ex:bob ; other:knows ex:cy ; ex:parentOf ex:cy ;
    ex:age "040"^^xsd:int ; ex:born "1984-02-29"^^xsd:date ; ex:nick "A", "Annie" ;
    ex:address [ ex:city ex:paris ] ; ex:ranks ( ex:bob ex:cy ) .
ex:bob a ex:Person ; ex:name "Bob" ; ex:childOf ex:dee ; ex:height 1.80, 2 ; ex:marriedTo ex:cy .
ex:Person a owl:Class ; rdfs:subClassOf ex:Agent, owl:Thing,
    [ a owl:Restriction ; owl:onProperty ex:knows ; owl:allValuesFrom ex:Person ] .
ex:parentOf owl:inverseOf ex:childOf ; rdfs:domain ex:Person ; rdfs:label "is a parent of" .
ex:marriedTo a owl:SymmetricProperty ; rdfs:subPropertyOf ex:livesWith .
ex:livesWith rdfs:subPropertyOf ex:knows .
other:knows a owl:TransitiveProperty .
ex:claim a rdf:Statement ; rdf:subject ex:bob ; rdf:predicate ex:knows ; rdf:object ex:ann ;
    ex:madeBy ex:cy .
"""


def write_turtle(directory, text=PEOPLE, name="people.ttl"):
    path = directory / name
    path.write_text(PREFIXES + text)
    return path


def canonicalize_quads(quads):
    dataset = ox.Dataset(quads)
    dataset.canonicalize(ox.CanonicalizationAlgorithm.UNSTABLE)
    return sorted(map(str, dataset))


def read_canonical_quads(*paths):
    """Return the canonical quads of the merged files, which are equal for isomorphic files."""
    return canonicalize_quads(
        q for path in paths for q in ox.parse(path=path, rename_blank_nodes=True)
    )


def assert_same_rdf_graph(actual, expected):
    assert_same_graph(actual, expected)
    assert_frame_equal(actual.types, expected.types)
    assert_frame_equal(actual.attributes, expected.attributes)
    assert actual.axioms == expected.axioms


def _build_typed_literals(datatypes, texts):
    names = st.sampled_from(datatypes.split()).map(lambda name: ox.NamedNode(XSD + name))
    return st.builds(ox.Literal, texts, datatype=names)


iris = st.sampled_from(
    [EX + name for name in ("a", "b", "a#b", "é", "x/a", "a__b", "", "%60", "id", "a?b=c&d")]
    + ["urn:x:a", "mailto:a@example.org", "bnode://b"]
).map(ox.NamedNode)
resources = iris | st.sampled_from(["x", "y", "z"]).map(ox.BlankNode)
texts = st.text(max_size=6) | st.text('"\\ \n\r\t\0.<>@^_:un', max_size=6)
literals = st.one_of(
    st.builds(ox.Literal, texts),
    st.builds(ox.Literal, texts, language=st.sampled_from(["en", "de-ch"])),
    st.builds(ox.Literal, texts, datatype=iris),
    _build_typed_literals(
        "integer int decimal double boolean", st.text("01+-.e", max_size=4) | texts
    ),
    _build_typed_literals("integer double", (st.integers() | st.floats()).map(str)),
    _build_typed_literals("double boolean", st.sampled_from(["NaN", "-INF", "-0.0", "true"])),
    *(
        _build_typed_literals(
            name, st.builds("{}{}".format, temporals, st.sampled_from(["", "Z", "-05:30"]))
        )
        for name, temporals in {
            "date": st.dates(),
            "time": st.times(),
            "dateTime": st.datetimes().map(lambda temporal: temporal.isoformat()),
        }.items()
    ),
)
predicates = iris | st.just(ox.NamedNode("http://www.w3.org/1999/02/22-rdf-syntax-ns#type"))
contexts = st.just(ox.DefaultGraph()) | resources
quads = st.builds(ox.Quad, resources, predicates, resources | literals, contexts)
