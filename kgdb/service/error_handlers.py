"""Converts exceptions to HTTP responses with a status code and a `detail` message."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from kgdb.db import ReadOnlyError
from kgdb.errors import DatabaseError, InputError
from kgdb.service.backend import UnknownNameError

# The first matching exception type applies.
STATUS_BY_EXCEPTION = {
    UnknownNameError: 404,
    InputError: 422,
    ReadOnlyError: 403,
    DatabaseError: 503,
}
HANDLED_EXCEPTIONS = (*STATUS_BY_EXCEPTION, RequestValidationError, HTTPException)
STATUS_DESCRIPTIONS = {
    400: "The body cannot be parsed",
    401: "The token is missing or wrong",
    403: "A disallowed Host or Origin, or a review that the service or the database refuses",
    404: "A name matches no node or relation, or several",
    413: "The body is too large",
    422: "A value is missing, unknown or out of range",
    503: "The database is unavailable. The service reconnects automatically",
}
MAX_REPORTED_ERRORS = 3


async def handle_exception(request: Request, error: Exception) -> Response:
    """Return the JSON error response for `error`, one of `HANDLED_EXCEPTIONS`."""
    if isinstance(error, HTTPException):
        hint = f": {request.scope['path']}. /docs lists the routes."
        is_routing_error = error.status_code in (404, 405)
        return _build_error_response(
            error.status_code, error.detail + hint * is_routing_error, error.headers
        )
    if isinstance(error, RequestValidationError):
        return _build_error_response(
            422, " ".join(map(_format_validation_error, error.errors()[:MAX_REPORTED_ERRORS]))
        )
    status = next(
        status
        for exception_type, status in STATUS_BY_EXCEPTION.items()
        if isinstance(error, exception_type)
    )
    return _build_error_response(
        status, str(error), {"Retry-After": "1"} if status == 503 else None
    )


def _format_validation_error(error: Mapping[str, Any]) -> str:
    """Format one pydantic `error` of a request as a sentence that names the field."""
    if error["type"] == "json_invalid":
        return f"The body is not JSON: {error['ctx']['error']} at character {error['loc'][-1]}."
    if isinstance(error.get("input"), bytes):
        return "Send the body with Content-Type: application/json."
    location = ".".join(map(str, error["loc"][1:] or error["loc"]))
    message = error["msg"].removeprefix("Value error, ")
    return f"{location}: {'Unknown key' if error['type'] == 'extra_forbidden' else message}."


def _build_error_response(
    status: int, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Return a JSON response with `status` and the body `{"detail": detail}`."""
    # Escaped to ASCII, since the detail may echo lone surrogates, which UTF-8 cannot encode.
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")
