"""Live property graphs for tests."""

from kgdb import db
from tests.toy_data import make_town_triples

# The triples of `create_mixed_graph`, without the internal ids of keyless nodes.
MIXED_GRAPH_TRIPLES = [
    "Person:1 KNOWS Person:2",
    "Person:1 KNOWS Person:1",
    "Person:2 ACTED_IN Film:1",
    'Seat:A,12 is `in`, on Seat:"B,",12',
    "Person:1 WROTE #",
    "Person# WROTE `my ``odd`` label`#",
    "Film# SAME Film#",
    "Twin# OF Film:1",
    "Twin# OF Film:1",
]


def create_mixed_graph(database):
    """Create nodes with simple, composite, colliding and no keys, and reserved relationships."""
    for label, key in [("Person", "n.id"), ("Film", "n.id"), ("Seat", "(n.row, n.number)")]:
        database.write(f"CREATE CONSTRAINT FOR (n:{label}) REQUIRE {key} IS UNIQUE")
    database.write(
        """
        CREATE (ann:Person {id: 1, name: 'Ann', born: 1970, embedding: [1.0]}),
               (bob:Person:Actor {id: 2, name: 'Bob'}), (heat:Film {id: 1, title: 'Heat'}),
               (ann)-[:KNOWS]->(bob), (ann)-[:KNOWS {since: 1}]->(bob), (ann)-[:KNOWS]->(ann),
               (bob)-[:ACTED_IN {role: 'Lead'}]->(heat),
               (:Seat {row: 'A', number: 12})-[:`is ``in``, on`]->(:Seat {row: 'B,', number: 12}),
               (ann)-[:WROTE]->(),
               (:Person {name: 'No id'})-[:WROTE]->(:`my ``odd`` label` {at: point({x: 1, y: 2})}),
               (:Film {id: 7})-[:SAME]->(:Film {id: '7'}),
               (:Twin {x: 0.0 / 0.0})-[:OF]->(heat), (:Twin {x: 0.0 / 0.0})-[:OF]->(heat),
               (:Person {id: 3, name: 'Alone'}), (bob)-[:PREDICTED]->(ann), (bob)-[:KGDB_X]->(ann),
               (:_MapDef)-[:_IN]->(:_MapNs)
        """
    )


def create_town_graph(database):
    """Create the town graph. People have a key, and towns and countries only a name."""
    database.write("CREATE CONSTRAINT FOR (n:Person) REQUIRE n.name IS UNIQUE")
    labels = {"t": "Town", "c": "Country"}
    names = sorted({name for head, _, tail in make_town_triples() for name in (head, tail)})
    database.write(
        "UNWIND $nodes AS node CREATE (:$(node[1]) {name: node[0]})",
        nodes=[(name, labels.get(name[0], "Person")) for name in names],
    )
    database.write(
        "MATCH (n) WITH collect(n) AS nodes UNWIND $facts AS fact "
        "WITH fact, [n IN nodes WHERE n.name = fact[0]][0] AS h, "
        "[n IN nodes WHERE n.name = fact[2]][0] AS t "
        "CREATE (h)-[:$(fact[1]) {since: fact[3]}]->(t)",
        facts=[(*triple, i * 37 % 1000) for i, triple in enumerate(make_town_triples())],
    )


def read_live_graph(database, **options):
    return db.read(database, selection=db.LiveGraphSelection(**options), with_statistics=False)
