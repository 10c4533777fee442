"""The API. Each docstring is an operation's description in the OpenAPI document."""

from typing import Annotated, Any

import anyio
from fastapi import FastAPI, HTTPException, Query, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from kgdb.errors import DatabaseError
from kgdb.service import limits, schemas
from kgdb.service.access import AccessPolicy
from kgdb.service.backend import PredictionBackend, link_to_triple, row_to_link
from kgdb.service.metrics import ServiceMetrics


def add_link_routes(app: FastAPI, backend: PredictionBackend) -> None:
    """Register the routes that predict, score, explain and list links."""

    @app.get("/predict", name="predict", tags=["links"], response_model=list[schemas.Link])
    async def predict_links(request: Annotated[schemas.OneQuery, Query()]) -> Any:
        """The top-k new links for two of head, relation and tail, as in `kgdb predict --json`."""
        return await backend.predict_one_query(await backend.resolve_ids(vars(request)), request.k)

    @app.post(
        "/predict",
        name="predict_a_batch",
        tags=["links"],
        response_model=list[list[schemas.Link]],
    )
    async def predict_batch(request: schemas.Queries) -> Any:
        """A list of links for each query. It is empty if the node cannot have the relation."""
        queries = [await backend.resolve_ids(vars(query)) for query in request.queries]
        return await backend.predict_links(queries, request.k)

    @app.post(
        "/predict/new",
        name="predict_for_a_new_node",
        tags=["links"],
        response_model=list[schemas.Link],
    )
    async def predict_for_new_node(request: schemas.NewNodeQuery) -> Any:
        """The top-k links of an unseen node, embedded from its edges. Nothing is stored."""
        new_node = request.head or request.tail
        edges = [
            link_to_triple(await backend.resolve_ids(vars(edge), new_node))
            for edge in request.edges
        ]
        return await backend.predict_for_new_node(
            await backend.resolve_ids(vars(request), new_node), edges, request.k
        )

    @app.post("/score", name="score", tags=["links"], response_model=list[schemas.Checked])
    async def score_triples(request: schemas.Triples) -> Any:
        """Each triple's score and probability, and whether the database has it as a fact."""
        triples = [
            link_to_triple(await backend.resolve_ids(vars(triple))) for triple in request.triples
        ]
        return await backend.score_triples(triples)

    @app.get("/explain", name="explain", tags=["links"], response_model=schemas.Explanation)
    async def explain_link(request: Annotated[schemas.Triple, Query()]) -> Any:
        """The rules, paths and similar facts that support a link."""
        return await backend.explain_link(**await backend.resolve_ids(vars(request)))

    @app.get("/discover", name="discover", tags=["links"], response_model=list[schemas.Link])
    async def list_candidate_links(request: Annotated[schemas.Discovery, Query()]) -> Any:
        """The published links that are not yet facts or rejected, best first: the review queue."""
        relation = request.relation and await backend.resolve_relation(request.relation)
        return await backend.list_published_links(request.n, relation)


def add_node_routes(app: FastAPI, backend: PredictionBackend) -> None:
    """Register the routes for node search, similarity and neighbourhoods."""

    @app.get("/search", name="search", tags=["nodes"], response_model=list[schemas.Node])
    async def search_nodes(request: Annotated[schemas.Search, Query()]) -> Any:
        """The nodes whose name or id contains `q`. Exact matches and short names come first."""
        rows = await backend.graph_client.run_query(
            lambda graph: graph.search(request.q, request.k)
        )
        return [row | {"label": row["name"]} for row in rows]

    @app.get("/similar", name="similar", tags=["nodes"], response_model=list[schemas.SimilarNode])
    async def find_similar_nodes(request: Annotated[schemas.Likeness, Query()]) -> Any:
        """The nodes whose published vectors are nearest to a node's."""
        node = await backend.resolve_node(request.node)
        rows = await backend.graph_client.run_query(lambda graph: graph.similar(node, request.k))
        return [row | {"label": row["name"]} for row in rows]

    @app.get(
        "/neighbourhood",
        name="neighbourhood",
        tags=["nodes"],
        response_model=schemas.Neighbourhood,
    )
    async def get_neighbourhood(request: Annotated[schemas.Surroundings, Query()]) -> Any:
        """A node's facts, and its most probable new links over the relations of similar nodes."""
        return await backend.get_neighbourhood(
            await backend.resolve_node(request.node), request.limit, request.k
        )


def add_review_routes(app: FastAPI, backend: PredictionBackend, access: AccessPolicy) -> None:
    """Register the review routes. Those that write require `access.allows_review`."""

    async def resolve_reviewed_link(request: schemas.Triple) -> tuple[str, str, str]:
        """Return the head, relation and tail ids of `request`, or raise HTTP 403 if read-only."""
        if not access.allows_review:
            raise HTTPException(
                403, "This service is read-only. To review links, start it with --allow-review."
            )
        return link_to_triple(await backend.resolve_ids(vars(request), for_write=True))

    @app.post("/accept", name="accept", tags=["review"], response_model=schemas.Verdict)
    async def accept_link(request: schemas.Decision) -> Any:
        """Make a link a fact, with its provenance. Needs `--allow-review`."""
        return await backend.graph_client.record_review(
            "accept", await resolve_reviewed_link(request), reviewer=request.reviewer
        )

    @app.post("/reject", name="reject", tags=["review"], response_model=schemas.Verdict)
    async def reject_link(request: schemas.Decision) -> Any:
        """Mark a link as false, which excludes it from predictions. Needs `--allow-review`."""
        return await backend.graph_client.record_review(
            "reject", await resolve_reviewed_link(request), reviewer=request.reviewer
        )

    @app.post("/withdraw", name="withdraw", tags=["review"], response_model=schemas.Verdict)
    async def withdraw_review(request: schemas.Withdrawal) -> Any:
        """Withdraw an acceptance or a rejection. Needs `--allow-review`."""
        return await backend.graph_client.record_review(
            "withdraw", await resolve_reviewed_link(request), only=request.verdict
        )

    @app.get("/reviews", name="reviews", tags=["review"], response_model=list[schemas.Review])
    async def list_reviews(request: Annotated[schemas.Listing, Query()]) -> Any:
        """Accepted and rejected links, newest first."""
        rows = await backend.graph_client.run_query(lambda graph: graph.reviews(request.limit))
        return [row_to_link(row) for row in rows]


def add_model_routes(app: FastAPI, backend: PredictionBackend, access: AccessPolicy) -> None:
    """Register the routes for the model's metadata, metrics and embedding map."""
    model_host, map_limiter = backend.model_host, anyio.CapacityLimiter(1)

    @app.get("/model", name="model", tags=["model"])
    async def get_model_info() -> schemas.About:
        """The currently served model, and this service's limits."""
        snapshot = model_host.current
        graph = snapshot.graph
        return {
            "name": backend.graph_client.name,
            "model": " + ".join(snapshot.model.parts),
            "version": snapshot.checksum[:16],
            "graph": graph.name,
            "entities": len(graph.entities),
            "facts": len(graph.triples),
            "relations": [
                {"id": id, "label": graph.relation_labels.get(id)} for id in graph.relations
            ],
            "settings": snapshot.model.settings,
            "probability_note": snapshot.model.probability_note,
            "allows_review": access.allows_review,
            "limits": {
                "body_bytes": limits.BODY_BYTES,
                "batch": limits.BATCH,
                "k": limits.K,
                "rows": limits.ROWS,
            },
        }

    @app.get("/model/quality", name="quality", tags=["model"])
    async def get_quality() -> schemas.Quality:
        """The ranking metrics on the held-out triples, or on a sample, and the backtest."""
        return await model_host.run(lambda: model_host.current.quality)

    @app.get("/model/map", name="map_of_the_embeddings", tags=["model"])
    async def get_embedding_map() -> list[schemas.Point]:
        """The t-SNE coordinates of the highest-degree nodes."""
        return await anyio.to_thread.run_sync(
            lambda: model_host.current.points, limiter=map_limiter
        )


def add_monitoring_routes(
    app: FastAPI, backend: PredictionBackend, metrics: ServiceMetrics
) -> None:
    """Register the liveness, readiness and Prometheus routes."""
    public_route_options: dict[str, Any] = {
        "tags": ["operations"],
        "openapi_extra": {"security": []},
    }

    @app.get("/health", name="health", **public_route_options)
    async def check_health() -> schemas.Status:
        """Liveness: whether the process runs, regardless of the database."""
        return {"status": "ok"}

    @app.get("/ready", name="ready", **public_route_options)
    async def check_readiness() -> schemas.Status:
        """Readiness: whether the database responds and has the model; 503 if not."""
        try:
            await backend.graph_client.probe_database()
        except DatabaseError as error:
            # This needs no token, so it names neither the database nor the model.
            raise DatabaseError(
                "The database is unavailable, or no longer has the model."
            ) from error
        return {"status": "ready"}

    @app.get(
        "/metrics", name="prometheus_metrics", tags=["operations"], response_class=PlainTextResponse
    )
    async def export_metrics() -> Response:
        """Counters and latency histograms, in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)
