"""Token counts and names are validated before any write or training."""

from dataclasses import replace

import pytest

import kgdb
from kgdb import db
from kgdb.db import layout, limits
from kgdb.db.publishing import indexes
from kgdb.errors import InputError
from tests.db.helpers import (
    dump_database,
    make_graph_from_rows,
    make_publication,
    make_random_graph,
)


def set_limit(monkeypatch, kind, **values):
    monkeypatch.setitem(limits.TOKEN_LIMITS, kind, limits.TOKEN_LIMITS[kind]._replace(**values))


def test_load_refuses_66000_relations_without_allocating_a_token(database):
    graph = make_graph_from_rows(*(f"a relation{index} b" for index in range(66_000)))
    before = dump_database(database), limits.read_tokens(database)
    with pytest.raises(InputError, match=r"66,000 new relationship types.*stops at 32,768"):
        db.load(database, graph)
    assert (dump_database(database), limits.read_tokens(database)) == before


@pytest.mark.parametrize("kind", limits.TOKEN_LIMITS)
def test_check_tokens_counts_unused_tokens_and_only_new_names(database, monkeypatch, kind):
    database.write("CREATE (n:Unused {Unused: 1})-[:Unused]->(n) DETACH DELETE n")
    token_count = len(limits.read_tokens(database)[kind])
    set_limit(monkeypatch, kind, max_count=token_count + 1)
    limits.check_tokens(database, "g", **{kind: ["Unused", "New1", "New1"]})
    with pytest.raises(InputError, match=f"needs 2 new {limits.TOKEN_LIMITS[kind].description}"):
        limits.check_tokens(database, "g", **{kind: ["Unused", "New1", "New2"]})
    set_limit(monkeypatch, kind, max_count=0)
    limits.check_tokens(database, "g", **{kind: ["Unused"]})


def test_read_tokens_lists_used_tokens_without_the_admin_procedure(local_database, monkeypatch):
    local_database.write("CREATE (:Used)")
    build_query = limits.render_query
    monkeypatch.setattr(
        limits, "render_query", lambda name: build_query(name).replace("db.stats.", "db.absent.")
    )
    assert limits.read_tokens(local_database)["labels"] == ["Used"]


def test_publish_refuses_a_store_without_free_tokens(local_database, monkeypatch):
    graph = make_random_graph()
    db.load(local_database, graph)
    before = dump_database(local_database)
    set_limit(
        monkeypatch, "labels", store_capacity=len(limits.read_tokens(local_database)["labels"])
    )
    with pytest.raises(InputError, match="labels, and the model 'm' needs more"):
        db.publish(local_database, make_publication(graph))
    assert dump_database(local_database) == before


@pytest.mark.parametrize("field", ["name", "origin"])
def test_check_ids_refuses_invalid_utf8(field):
    with pytest.raises(InputError, match="not valid UTF-8"):
        limits.check_ids(replace(make_graph_from_rows("a r b"), **{field: "caf\udce9"}))


def test_max_term_bytes_fits_a_full_text_index(local_database):
    longest_id = "x" * limits.MAX_TERM_BYTES
    slot = layout.VectorSlot("limit")
    local_database.write(f"CREATE (:{slot.label} {{{slot.id_property}: $id}})", id=longest_id)
    indexes.create_id_index(local_database, slot)
    limits.check_live_ids("g", [longest_id])
    with pytest.raises(InputError, match=r"32,767 bytes.*--key"):
        limits.check_live_ids("g", [longest_id + "x"])


@pytest.mark.parametrize(
    ("filename", "text", "message"),
    [
        ("long.tsv", f"a\tr\t{'x' * 9000}\n", "9,000 bytes"),
        ("types.tsv", "a\tunallocated\tb\n", "new relationship types"),
        ("long.nt", f"<urn:a> <urn:r> <urn:{'x' * 9000}> .\n", "cannot index"),
        ("types.nt", "<urn:a> <urn:unallocated> <urn:b> .\n", "new relationship types"),
    ],
    ids=["id", "types", "rdf-id", "rdf-types"],
)
def test_complete_refuses_before_training(
    local_database, tmp_path, monkeypatch, filename, text, message
):
    set_limit(monkeypatch, "types", max_count=0)
    monkeypatch.setattr(
        "kgdb.api.training.open_training_run", lambda *_, **__: pytest.fail("trained")
    )
    (tmp_path / filename).write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        kgdb.complete(tmp_path / filename, "distmult")
