"""Validation of the integer arguments of public functions. Each raises `InputError`."""

from collections.abc import Iterable
from numbers import Integral

from kgdb.errors import InputError


def check_counts(**counts: object) -> None:
    """Require every keyword argument to be a positive integer or None."""
    for name, value in counts.items():
        if value is not None:
            _parse_integer(name, value, minimum=1)


def parse_count(name: str, value: object) -> int:
    """Return a positive integer, capped at a data frame's capacity, which exceeds any result."""
    return min(_parse_integer(name, value, minimum=1), 2**31)


def parse_seed(seed: object) -> int:
    """Return `seed` as a non-negative integer."""
    return _parse_integer("seed", seed, minimum=0)


def parse_hits(hits: object) -> list[int]:
    """Return the cutoffs k of Hits@k, given one or an iterable of them."""
    cutoffs = hits if isinstance(hits, Iterable) and not isinstance(hits, str) else [hits]
    return [_parse_integer("Each k in hits", k, minimum=1) for k in cutoffs]


def _parse_integer(name: str, value: object, minimum: int) -> int:
    """Return `value` as an int. Raises `InputError` unless it is an integer >= `minimum`."""
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number from {minimum} up, not {value!r}.")
    return int(value)
