"""The FastAPI application factory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Depends, FastAPI
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from kgdb.service import error_handlers, limits, routes
from kgdb.service.access import AccessPolicy
from kgdb.service.backend import PredictionBackend
from kgdb.service.graph_client import AsyncGraphClient
from kgdb.service.metrics import ServiceMetrics
from kgdb.service.middleware import STATIC_URL_PREFIX, RequestMiddleware
from kgdb.service.model_host import ModelHost
from kgdb.service.schemas import Problem

PAGE_DIRECTORY = Path(__file__).with_name("page")
DESCRIPTION = f"""Link prediction for a knowledge graph. Nodes and relations are given by id or by
name. Facts, rejections and names are read from the database at each request.

A body may have {limits.BODY_BYTES:,} bytes and {limits.BATCH} queries, triples or edges. `k` is at
most {limits.K}, and `n` and `limit` at most {limits.ROWS:,}."""


def create_app(
    model_host: ModelHost,
    graph_client: AsyncGraphClient,
    access: AccessPolicy,
    metrics: ServiceMetrics,
) -> FastAPI:
    """Create the application with its routes, middleware, static files and background tasks."""

    @asynccontextmanager
    async def run_background_tasks(_: FastAPI) -> AsyncIterator[None]:
        """Run the model watcher, database probe and query warm-up during the app's lifespan."""
        tasks = [asyncio.create_task(component.watch()) for component in (model_host, graph_client)]
        tasks.append(
            asyncio.create_task(graph_client.warm_up_query_plans(model_host.current.first_triple))
        )
        yield
        for task in tasks:
            task.cancel()

    app = FastAPI(
        title="kgdb",
        version="1",
        description=DESCRIPTION,
        lifespan=run_background_tasks,
        # FastAPI's own pages load their scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        # The middleware checks the token. This only declares it in the OpenAPI document.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if access.token else [],
        responses={
            status: {"model": Problem, "description": description}
            for status, description in error_handlers.STATUS_DESCRIPTIONS.items()
        },
        exception_handlers=dict.fromkeys(
            error_handlers.HANDLED_EXCEPTIONS, error_handlers.handle_exception
        ),
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(RequestMiddleware, access=access, metrics=metrics)
    backend = PredictionBackend(model_host, graph_client, metrics)
    routes.add_link_routes(app, backend)
    routes.add_node_routes(app, backend)
    routes.add_review_routes(app, backend, access)
    routes.add_model_routes(app, backend, access)
    routes.add_monitoring_routes(app, backend, metrics)

    @app.get("/", include_in_schema=False)
    async def get_index_page() -> FileResponse:
        return FileResponse(PAGE_DIRECTORY / "index.html")

    @app.get("/docs", include_in_schema=False)
    async def get_docs_page() -> FileResponse:
        return FileResponse(PAGE_DIRECTORY / "docs.html")

    app.mount(STATIC_URL_PREFIX, StaticFiles(directory=PAGE_DIRECTORY))
    return app
