"""Classifies the driver's errors, and decides how long each class is retried."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count

from neo4j import exceptions

# A cluster elects a new leader after 20 to 23 s by default, and Aura states about 60 s.
FAILOVER_TIMEOUT_SECONDS = 90
# Enough to replace a stale connection.
RECONNECT_TIMEOUT_SECONDS = 3
MAX_CONTENTION_ATTEMPTS = 6
# Other transactions may be what fills the server's memory pool.
MAX_MEMORY_ATTEMPTS = 3
INITIAL_DELAY_SECONDS = 0.1
MAX_DELAY_SECONDS = 2

READ_ONLY_CODES = ("ReadOnly", "NotALeader", "AccessMode", "Security.Forbidden")
CONTENTION_CODES = ("EntityNotFound", "DeadlockDetected", "LockAcquisitionTimeout", "Outdated")
MEMORY_CODES = ("OutOfMemoryError", "TransactionMemoryLimit")

_is_failover_retry_enabled = ContextVar("is_failover_retry_enabled", default=True)


@contextmanager
def disable_failover_retry() -> Iterator[None]:
    """Limit retries in this context to `RECONNECT_TIMEOUT_SECONDS`, as a request handler needs."""
    token = _is_failover_retry_enabled.set(False)
    try:
        yield
    finally:
        _is_failover_retry_enabled.reset(token)


def get_retry_timeout(*, is_local: bool) -> float:
    """Return the seconds to wait for an unavailable server.

    `is_local` is whether it is the local server, which has no failover to wait for.
    """
    has_failover = _is_failover_retry_enabled.get() and not is_local
    return FAILOVER_TIMEOUT_SECONDS if has_failover else RECONNECT_TIMEOUT_SECONDS


def get_error_code(error: BaseException | None) -> str:
    """Return the Neo4j status code of `error`, or "" if it has none."""
    return (error.code or "") if isinstance(error, exceptions.Neo4jError) else ""


def get_max_attempts(error: Exception) -> int:
    """Return the attempt limit for an error that a smaller transaction may avoid, else 0."""
    code = get_error_code(error)
    if code.endswith(MEMORY_CODES):
        return MAX_MEMORY_ATTEMPTS
    return MAX_CONTENTION_ATTEMPTS if code.endswith(CONTENTION_CODES) else 0


def is_unavailable(error: BaseException | None, *, is_routed: bool) -> bool:
    """Return whether `error` means that a connection or a cluster's leader was lost.

    Args:
        error: The driver's exception.
        is_routed: Whether the driver uses routing, without which it cannot find a new leader.
    """
    code = get_error_code(error)
    if code.endswith("NotALeader"):
        return is_routed
    if isinstance(error, exceptions.Neo4jError):
        is_read_only = any(part in code for part in READ_ONLY_CODES)
        return error.is_retryable() and not is_read_only and not get_max_attempts(error)
    return isinstance(error, exceptions.ServiceUnavailable | exceptions.SessionExpired)


def iterate_attempts() -> Iterator[int]:
    """Count from 1, and sleep between attempts with exponential backoff and jitter."""
    delay = INITIAL_DELAY_SECONDS
    for attempt in count(1):
        yield attempt
        time.sleep(delay * random.SystemRandom().uniform(0.5, 1.5))
        delay = min(2 * delay, MAX_DELAY_SECONDS)
