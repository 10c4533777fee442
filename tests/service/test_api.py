import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

import kgdb
from kgdb import db
from kgdb.errors import DatabaseError, InputError
from kgdb.service import graph_client, limits
from kgdb.service.access import AccessPolicy
from kgdb.service.server import open_service
from tests.service.helpers import MARKUP, TOKEN, run_service, select_triple, wait_until

QUERY = {"head": "014", "relation": "citizen_of"}
LINK = QUERY | {"tail": "country2"}
QUERIES = [QUERY, {"relation": "knows", "tail": "003"}, {"head": "014", "tail": "country2"}]


def to_approx_rows(frame):
    return [pytest.approx(row, abs=1e-4) for row in frame.to_dicts()]


def test_predict_matches_python_api(client, model):
    expected = [to_approx_rows(model.predict(**query, k=3)) for query in QUERIES]
    assert all(expected)
    assert [client.get("/predict", **query, k=3) for query in QUERIES] == expected
    assert client.post("/predict", queries=QUERIES, k=3) == expected
    assert client.get("/predict", head="person 14", relation="CITIZEN_OF", k=3) == expected[0]


def test_predict_returns_each_concurrent_client_its_result(client, model):
    queries = [{"head": f"{n:03}", "relation": "knows", "k": 1 + n % 3} for n in range(48)]
    expected = [to_approx_rows(model.predict(**query)) for query in queries]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda query: client.get("/predict", **query), queries)) == expected


def test_responses_reflect_latest_facts_and_labels(client, neo4j):
    before = client.get("/predict", **QUERY, k=3)
    link, endpoint_pattern = (
        select_triple(before[0]),
        "(h:Entity {id: $head}), (t:Entity {id: $tail})",
    )
    assert not client.post("/score", triples=[link])[0]["known"]
    neo4j.write(
        f"MATCH {endpoint_pattern} CREATE (h)-[:citizen_of]->(t) SET h.name = 'Renamed'", **link
    )
    try:
        after = client.get("/predict", head="Renamed", relation="citizen_of", k=3)
        assert [row["rank"] for row in after] == [1, 2, 3]
        assert [row["tail"] for row in after[:2]] == [row["tail"] for row in before[1:]]
        assert after[0]["head_label"] == "Renamed"
        for target_column in link:
            query_ids = {column: name for column, name in link.items() if column != target_column}
            assert link not in map(select_triple, client.get("/predict", **query_ids, k=100))
        assert client.post("/score", triples=[link])[0]["known"]
        assert client.get("/explain", **link)["known"]
    finally:
        neo4j.write(
            f"MATCH {endpoint_pattern}, (h)-[f:citizen_of]->(t) DELETE f SET h.name = h.kgdb_name",
            **link,
        )
    assert client.get("/predict", **QUERY, k=3) == before


@contextmanager
def override_property(neo4j, key, values):
    """Set the property `key` to `values[id]` on each node, and restore it on exit."""
    rows = neo4j.write(
        "UNWIND keys($values) AS id MATCH (e:Entity {id: id}) WITH e, id, e[$key] AS old "
        "SET e[$key] = $values[id] RETURN elementId(e) AS node, old",
        key=key,
        values=values,
    )
    try:
        yield
    finally:
        restore_query = (
            "UNWIND $rows AS row MATCH (e) WHERE elementId(e) = row.node SET e[$key] = row.old"
        )
        neo4j.write(restore_query, key=key, rows=rows)


def test_labels_resolve_against_current_database(client, neo4j, withdraw_reviews):
    names = {"001": "New York", "002": "New York", "003": "New York, New York"}
    names |= {"004": "Renamed", "005": "Person 4", "006": "Person 8"}
    with override_property(neo4j, "name", names):
        assert [node["id"] for node in client.get("/search", q="New York")] == ["001", "002", "003"]
        for duplicate_name in ("New York", "Person 8", "person 8"):
            assert "fits 2 ids" in client.post("/reject", 404, **LINK | {"head": duplicate_name})
        assert client.get("/predict", head="Person 4", relation="knows")[0]["head"] == "005"
        assert "any longer" in client.get("/predict", 404, head="Person 1", relation="knows")
        assert client.post("/reject", **LINK | {"head": "Person 4"})["head"] == "005"


def test_predict_skips_deleted_nodes(client, neo4j, model):
    query = {"head": "014", "relation": "knows"}
    first, *rest = (link["tail"] for link in client.get("/predict", **query, k=3))
    with override_property(neo4j, "graph", {first: "elsewhere"}):
        assert [link["tail"] for link in client.get("/predict", **query, k=2)] == rest
    with override_property(
        neo4j, "graph", dict.fromkeys(set(model.entities) - {rest[0]}, "elsewhere")
    ):
        assert [(r["rank"], r["tail"]) for r in client.get("/predict", **query)] == [(1, rest[0])]


def test_score_and_explain_match_python_api(client, model):
    fact = {"head": "014", "relation": "lives_in", "tail": "town2"}
    rows = client.post("/score", triples=[LINK, fact])
    assert rows == to_approx_rows(model.check([tuple(LINK.values()), tuple(fact.values())]))
    assert [row["known"] for row in rows] == [False, True]

    actual, expected = client.get("/explain", **LINK), model.explain(**LINK).to_dict()
    assert (actual["text"], actual["head_label"]) == (expected["text"], "Person 14")
    assert [r["rule"] for r in actual["reasons"]] == [r["rule"] for r in expected["reasons"]]
    assert fact in [select_triple(step) for reason in actual["reasons"] for step in reason["path"]]


def test_predict_new_ranks_links_of_unseen_node(client, model):
    query, edge = {"head": "Newcomer", "relation": "citizen_of"}, ("Newcomer", "lives_in", "town2")
    actual = client.post("/predict/new", **query, edges=[dict(zip(LINK, edge, strict=True))], k=2)
    assert actual == to_approx_rows(model.predict(**query, edges=[edge], k=2))
    assert actual[0]["tail"] == "country2"
    assert "Newcomer" in client.get("/predict", 404, **query)


def test_predict_new_skips_stored_facts(client, neo4j):
    query = {"head": "new", "relation": "citizen_of"}
    edges = [{"head": "new", "relation": "lives_in", "tail": "town2"}]
    accepted_link, rejected_link, third = client.post("/predict/new", **query, edges=edges, k=3)
    neo4j.write("CREATE (:Entity:KgdbEntity {graph: 'towns', id: 'new'})")
    try:
        client.post("/accept", **select_triple(accepted_link))
        client.post("/reject", **select_triple(rejected_link))
        [link] = client.post("/predict/new", **query, edges=edges, k=1)
        assert (link["rank"], link["tail"]) == (1, third["tail"])
    finally:
        neo4j.write("MATCH (e:Entity {id: 'new'}) DETACH DELETE e")


def test_node_routes_return_matches_and_neighbours(client, model):
    assert client.get("/search", q="person 14", k=2) == [
        {"id": "014", "label": "Person 14"},
        {"id": "140", "label": "Person 140"},
    ]
    assert client.get("/search", q="'日") == [{"id": "007", "label": MARKUP}]
    assert client.get("/search", q="' OR 1=1 //") == []
    unit_vectors = model.vectors / np.linalg.norm(model.vectors, axis=1, keepdims=True)
    cosines = unit_vectors @ unit_vectors[model.entities.index("town2")]
    expected_ids = [model.entities[index] for index in np.argsort(-cosines)[1:3]]
    assert [node["id"] for node in client.get("/similar", node="town2", k=2)] == expected_ids

    neighbourhood = client.get("/neighbourhood", node="Person 14")
    assert neighbourhood["node"] == {"id": "014", "label": "Person 14"}
    assert {fact["relation"] for fact in neighbourhood["facts"]} == {"knows", "lives_in"}
    assert LINK in map(select_triple, neighbourhood["predicted"])
    truncated = client.get("/neighbourhood", node="014", limit=1, k=0)
    assert (len(truncated["facts"]), truncated["predicted"]) == (1, [])
    assert (truncated["more_facts"], neighbourhood["more_facts"]) == (True, False)


def test_review_routes_record_and_withdraw_verdicts(client, withdraw_reviews):
    accepted_link, rejected_link, third = map(
        select_triple, client.get("/discover", n=3, relation="citizen_of")
    )
    assert client.post("/accept", **accepted_link, reviewer="Ada")["verdict"] == "accepted"
    assert client.post("/reject", **rejected_link)["verdict"] == "rejected"
    assert select_triple(client.get("/discover", relation="citizen_of")[0]) == third
    for link in (accepted_link, rejected_link):
        predictions = client.get("/predict", head=link["head"], relation=link["relation"])
        assert link not in map(select_triple, predictions)
    assert [
        row["known"] for row in client.post("/score", triples=[accepted_link, rejected_link])
    ] == [True, False]
    reviews = [(select_triple(row), row["reviewer"]) for row in client.get("/reviews")]
    assert reviews == [(rejected_link, None), (accepted_link, "Ada")]
    assert "is a fact" in client.post("/reject", 422, head="014", relation="lives_in", tail="town2")


def test_timed_out_review_does_not_commit(client, neo4j, monkeypatch, withdraw_reviews):
    review_link, outcomes = db.PublishedGraph.review_link, []

    def record_outcome(*arguments, **options):
        try:
            outcomes.append(review_link(*arguments, **options))
        except DatabaseError as error:
            outcomes.append(error)

    def accept_while_locked(run):
        list(run("MATCH (e:Entity {id: '014'}) SET e.lock = true REMOVE e.lock"))
        with monkeypatch.context() as patch:
            patch.setattr(graph_client, "DATABASE_TIMEOUT_SECONDS", 1)
            assert "did not respond" in client.post("/accept", 503, **LINK)

    monkeypatch.setattr(db.PublishedGraph, "review_link", record_outcome)
    neo4j.run_transaction(accept_while_locked, writes=True)
    wait_until(lambda: outcomes and client.send("GET", "/ready")[0] == 200)
    assert "took too long" in str(outcomes[0])
    assert client.get("/reviews") == []


def test_review_returns_403_on_read_only_database(client, monkeypatch):
    run_transaction = db.Database.run_transaction
    monkeypatch.setattr(
        db.Database,
        "run_transaction",
        lambda self, work, writes: run_transaction(self, work, writes=False),
    )
    assert "read-only" in client.post("/accept", 403, **LINK)


def test_startup_rejects_nodes_without_ids(client, model_directory, neo4j):
    # The state after `publish --no-vectors` to a live graph.
    neo4j.write("MATCH (m:KgdbModel) SET m.is_live = true")
    try:
        client.get("/ready", 503)
        assert "without --no-vectors" in client.get("/neighbourhood", 503, node="014")
        with (
            pytest.raises(DatabaseError, match="--no-vectors"),
            open_service(model_directory, AccessPolicy(), port=0),
        ):
            pass
    finally:
        neo4j.write("MATCH (m:KgdbModel) REMOVE m.is_live")
        wait_until(lambda: client.send("GET", "/ready")[0] == 200)


def test_model_and_metrics_routes_describe_service(client, model):
    model_info = client.get("/model")
    assert (model_info["name"], model_info["entities"], model_info["limits"]["k"]) == (
        "towns",
        256,
        limits.K,
    )
    assert client.get("/model/quality")["metrics"]["mrr"] == pytest.approx(model.evaluate()["mrr"])
    assert {point["id"] for point in client.get("/model/map")} == set(model.entities)
    client.get("/predict", **QUERY)
    client.get("/no/such/path", 404)
    metrics = client.get("/metrics")
    assert 'kgdb_requests_total{route="/predict",status="200"}' in metrics
    assert "kgdb_database_ready 1.0" in metrics
    assert "such" not in metrics


def test_invalid_requests_report_cause(client):
    assert "Did you mean 'town2'" in client.get("/predict", 404, head="twon2", relation="knows")
    assert "no relation 'nose'" in client.get("/discover", 404, relation="nose")
    assert "exactly two" in client.get("/predict", 422, head="014")
    assert client.get("/predict", 422, **QUERY, top=3) == "top: Unknown key."
    assert f"equal to {limits.K}" in client.get("/predict", 422, **QUERY, k=limits.K + 1)
    oversized_batch = [QUERY] * (limits.BATCH + 1)
    assert f"at most {limits.BATCH}" in client.post("/predict", 422, queries=oversized_batch)
    assert client.post("/score", 422, triples=[LINK, QUERY]) == "triples.1.tail: Field required."
    assert "unicode" in client.post("/accept", 422, **LINK, reviewer="\ud800")

    json_headers, oversized_body = (
        {"Content-Type": "application/json"},
        b" " * (limits.BODY_BYTES + 1),
    )
    for body, headers, status, cause in [
        ("{", json_headers, 422, "not JSON"),
        ("[" * 100_000, json_headers, 400, "parsing the body"),
        ("{}", {"Content-Type": "text/plain"}, 422, "Content-Type"),
        (oversized_body, json_headers, 413, "1,000,000 bytes"),
        (iter([oversized_body]), json_headers, 413, "1,000,000 bytes"),
    ]:
        actual_status, problem = client.send("POST", "/score", body, headers)
        assert (actual_status, cause in problem["detail"]) == (status, True), problem


def test_cross_origin_requests_are_rejected(client):
    for header, value in [
        ("Host", "site.example"),
        ("Host", "localhost.site.example"),
        ("Origin", "http://site.example"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", "null"),
        ("Sec-Fetch-Site", "cross-site"),
    ]:
        client.get("/predict", 403, {header: value}, **QUERY)
        client.post("/accept", 403, {header: value}, **LINK)
    assert client.get("/reviews", headers={"Origin": client.url}) == []
    assert "<title>" in client.get("/", headers={"Sec-Fetch-Site": "cross-site"})


def test_token_is_required_and_review_is_disabled(client, model_directory):
    auth_headers = {"Authorization": f"Bearer {TOKEN}"}
    with run_service(model_directory, token=TOKEN, names=("kg.example",)) as token_client:
        paths = token_client.get("/openapi.json")["paths"]
        for path in paths.keys() - {"/health", "/ready"}:
            token_client.get(path, 401)
        assert "wrong" in token_client.get("/model", 401, {"Authorization": "Bearer é"})
        assert token_client.get("/ready") == {"status": "ready"}
        assert token_client.get(
            "/predict", headers=auth_headers | {"Host": "kg.example:443"}, **QUERY
        )
        assert "--allow-host" in token_client.get(
            "/model", 403, auth_headers | {"Host": "other.example"}
        )
        for action in ("/accept", "/reject", "/withdraw"):
            assert "--allow-review" in token_client.post(action, 403, auth_headers, **LINK)
    assert client.get("/reviews") == []


def test_model_reloads_under_load(client, model_directory, model, tmp_path):
    calibrator = model.trained_model.calibrator
    uncalibrated = replace(calibrator, has_probabilities=False)
    updated_model = kgdb.Predictor(replace(model.trained_model, calibrator=uncalibrated))
    old_links, new_links = (
        to_approx_rows(predictor.predict(**QUERY)) for predictor in (model, updated_model)
    )
    copied_directory, responses = shutil.copytree(model_directory, tmp_path / "towns"), []
    with run_service(copied_directory) as reloading_client, ThreadPoolExecutor(2) as pool:
        initial_version = reloading_client.get("/model")["version"]
        next(copied_directory.glob("facts-*")).write_bytes(b"truncated")
        wait_until(lambda: 'outcome="refused"' in reloading_client.get("/metrics"))
        assert reloading_client.get("/predict", **QUERY) == old_links

        def poll_until_reloaded():
            wait_until(
                lambda: (
                    responses.append(reloading_client.get("/predict", **QUERY))
                    or responses[-1] != old_links
                )
            )

        futures = [pool.submit(poll_until_reloaded) for _ in range(2)]
        updated_model.save(copied_directory)
        for future in futures:
            future.result()
        assert reloading_client.get("/model")["version"] != initial_version
    assert (responses[0], responses[-1]) == (old_links, new_links)
    assert [response for response in responses if response not in (old_links, new_links)] == []


def test_startup_errors_state_remedy(client, model_directory, neo4j, monkeypatch):
    port = int(client.url.rpartition(":")[2])
    with (
        pytest.raises(InputError, match=r"in use.*--port"),
        open_service(model_directory, AccessPolicy(), port=port),
    ):
        pass
    # Treat the local server as an external one.
    for name, value in db.LocalServer().get_environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(db.LocalServer, "owns_address", lambda *_: False)
    raises_with_remedy = pytest.raises(
        InputError, match=r"First run: kgdb publish .*towns --name other"
    )
    with raises_with_remedy, open_service(model_directory, AccessPolicy(), port=0, name="other"):
        pass
    assert [entry.name for entry in db.list_published_models(neo4j)] == ["towns"]


def test_api_conforms_to_openapi_schema(client, withdraw_reviews, tmp_path):
    # Random names are all unknown. Most requests get real ones, so that they reach the model.
    names = {"head": "014", "relation": "knows", "tail": "026", "node": "014"}
    parameter_prefixes = ["", "body.", "body.triples[*].", "body.queries[*].", "body.edges[*]."]
    settings = [f'dictionaries.{key}.values = ["{name}"]' for key, name in names.items()]
    settings += [
        f'parameters."{prefix}{key}" = {{ dictionary = "{key}", probability = 0.9 }}'
        for prefix in parameter_prefixes
        for key in names
    ]
    (tmp_path / "schemathesis.toml").write_text("\n".join(settings))
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{client.url}/openapi.json"]
    command += ["--checks", checks, "--phases", "fuzzing", "-n", "12", "--seed", "0"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert 'status="500"' not in client.get("/metrics")
