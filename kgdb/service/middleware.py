"""ASGI middleware for access control, the body size limit, security headers and metrics."""

from dataclasses import dataclass
from time import perf_counter

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kgdb.service import limits
from kgdb.service.access import AccessPolicy
from kgdb.service.metrics import ServiceMetrics

PUBLIC_PATHS = {"/", "/docs", "/openapi.json", "/health", "/ready"}
STATIC_URL_PREFIX = "/page"
CONTENT_SECURITY_POLICY = (
    b"default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    b"frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
)
SECURITY_HEADERS = [
    (b"content-security-policy", CONTENT_SECURITY_POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-cache"),
]


@dataclass(frozen=True)
class RequestMiddleware:
    """Authorizes each request, limits its body, adds security headers and records metrics."""

    app: ASGIApp
    access: AccessPolicy
    metrics: ServiceMetrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start_time, status, received_bytes = perf_counter(), 500, 0

        async def receive_within_limit() -> Message:
            """Receive a message, or raise HTTP 413 once the body exceeds `BODY_BYTES`."""
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > limits.BODY_BYTES:
                raise HTTPException(
                    413,
                    f"The body exceeds {limits.BODY_BYTES:,} bytes. Send smaller requests.",
                )
            return message

        async def send_with_security_headers(message: Message) -> None:
            """Send `message`. On a response start, add `SECURITY_HEADERS` and record the status."""
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *SECURITY_HEADERS]
            await send(message)

        path = scope["path"]
        is_public = path in PUBLIC_PATHS or path.startswith(f"{STATIC_URL_PREFIX}/")
        try:
            self.access.authorize_request(Headers(scope=scope), is_public=is_public)
            await self.app(scope, receive_within_limit, send_with_security_headers)
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            await response(scope, receive, send_with_security_headers)
        finally:
            # Label by route, since raw paths have unbounded cardinality.
            route = getattr(scope.get("route"), "path", "other")
            self.metrics.requests.labels(route, status).inc()
            self.metrics.seconds.labels(route).observe(perf_counter() - start_time)
