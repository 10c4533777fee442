"""A sample graph that can be stored as an imported, RDF or live graph, and a publication for it."""

from dataclasses import dataclass, replace

import polars as pl
import pytest

from kgdb import db
from kgdb.graph import Graph
from kgdb.pipeline.rdf import import_rdf
from tests.db.helpers import make_publication, make_triple_frame
from tests.parallel import mark_thorough

STORE_KINDS = ["imported", "rdf", "live"]
SAMPLE_TRIPLES = [
    ("ann", "knows", "bob"),
    ("bob", "knows", "cy"),
    ("ann", "lives", "oslo"),
    ("bob", "lives", "oslo"),
    ("cy", "lives", "rome"),
    ("di", "knows", "cy"),
    ("oslo", "in", "norway"),
    ("rome", "in", "italy"),
]
# (head, relation, tail, probability, evidence path)
SAMPLE_LINKS = [
    ("ann", "knows", "cy", 0.9, "ann knows bob bob knows cy"),
    ("di", "lives", "rome", 0.8, "di knows cy cy lives rome"),
    ("cy", "lives", "oslo", 0.5, "bob knows cy bob lives oslo"),
    ("di", "lives", "oslo", 0.25, "oslo in norway"),
    ("ann", "knows", "di", 0.1, None),
]
ENTITY_NAMES = sorted({end for head, _, tail in SAMPLE_TRIPLES for end in (head, tail)})
# These characters are operators in a full-text query unless they are escaped.
SPECIAL_SUFFIX = ' \\"*~ AND'


def parametrize_store_kinds(*default_kinds):
    """Parametrize the `stored` fixture. The kinds not in `default_kinds` are marked `thorough`."""
    kinds = [kind if kind in default_kinds else mark_thorough(kind) for kind in STORE_KINDS]
    return pytest.mark.parametrize("stored", kinds, indirect=True)


@dataclass
class StoredSampleGraph:
    database: db.Database
    kind: str
    graph: Graph = None

    def get_id(self, name):
        if name in ENTITY_NAMES:
            ids_by_kind = {
                "rdf": f"http://example.org/{name}",
                "live": f"Thing:{name}{SPECIAL_SUFFIX}",
            }
            return ids_by_kind.get(self.kind, name)
        return f"ex:{name}" if self.kind == "rdf" else name

    def get_ids(self, names):
        return tuple(map(self.get_id, names.split()))

    def format_triple(self, row, parts=("head", "relation", "tail")):
        names_by_id = {self.get_id(name): name for name in [*ENTITY_NAMES, "knows", "lives", "in"]}
        return " ".join(names_by_id[row[part]] for part in parts)

    def write_graph(self, directory):
        labels = {name: name.title() for name in ENTITY_NAMES}
        if self.kind == "imported":
            graph = Graph.from_frame(
                make_triple_frame(SAMPLE_TRIPLES), name="g", entity_labels=labels
            )
            db.load(self.database, graph, replace=True)
        elif self.kind == "rdf":
            lines = ["@prefix ex: <http://example.org/> ."]
            lines += ["ex:{} ex:{} ex:{} .".format(*triple) for triple in SAMPLE_TRIPLES]
            lines += [f'ex:{name} ex:name "{label}" .' for name, label in labels.items()]
            (directory / "g.ttl").write_text("\n".join(lines))
            import_rdf(self.database, directory / "g.ttl", graph="g", replace=True)
        else:
            self.database.write(
                "UNWIND $facts AS f MERGE (h:Thing {key: f[0] + $odd, name: $labels[f[0]]}) "
                "MERGE (t:Thing {key: f[2] + $odd, name: $labels[f[2]]}) "
                "MERGE (h)-[:$(f[1])]->(t)",
                facts=SAMPLE_TRIPLES,
                labels=labels,
                odd=SPECIAL_SUFFIX,
            )
        self.graph = self.read_graph()
        return self

    def read_graph(self):
        selection = db.LiveGraphSelection(keys="Thing.key") if self.kind == "live" else None
        return db.read(self.database, "g", selection=selection, with_statistics=False)

    def make_publication(self, name="m", **overrides):
        rows = [
            (
                *map(self.get_id, link),
                probability,
                probability,
                rank,
                path and f"As {path}.",
                path and list(self.get_ids(path)),
            )
            for rank, (*link, probability, path) in enumerate(SAMPLE_LINKS, 1)
        ]
        columns = [
            "head",
            "relation",
            "tail",
            "score",
            "probability",
            "rank",
            "evidence",
            "evidence_path",
        ]
        links = pl.DataFrame(rows, columns, orient="row")
        return replace(
            make_publication(self.graph, name, links=links, locator=self.graph.locator), **overrides
        )

    def publish(self, name="m", **overrides):
        db.publish(self.database, self.make_publication(name, **overrides))
        return db.PublishedGraph(self.database, name)
