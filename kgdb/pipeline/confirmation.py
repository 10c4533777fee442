"""Confirmation of large removals, and of writes to a database other than kgdb's own."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from kgdb.errors import InputError

if TYPE_CHECKING:
    from kgdb.db import Database

# True, False, or a callback that receives the warning and returns whether to proceed.
type Confirm = bool | Callable[[str], bool]

MAX_UNCONFIRMED_FRACTION = 0.1


def is_large_removal(removed_count: int, total_count: int) -> bool:
    """Return whether the removed fraction needs confirmation."""
    return removed_count > MAX_UNCONFIRMED_FRACTION * total_count


def require_confirmation(
    warnings: Sequence[str],
    confirm: Confirm,
    alternative: str = "",
    outcome: str = "Nothing was changed.",
) -> None:
    """Ask once for all `warnings`, so that no confirmation covers one that was not shown.

    Raises:
        InputError: There are warnings, and `confirm` declines. The message states `outcome` and
            suggests `alternative`.
    """
    text = " ".join(warnings)
    if warnings and not (confirm(text) if callable(confirm) else confirm):
        raise InputError(
            f"{text} {outcome} To proceed, add --yes (in Python, confirm=True). "
            f"{alternative}".rstrip()
        )


def authorize_write(
    database: "Database", action: str, confirm: Confirm, warnings: Sequence[str] = ()
) -> None:
    """Allow `action` on `database`, or raise `InputError`. `warnings` always need confirmation.

    So does a database other than kgdb's own, if only NEO4J_URI selected it or `confirm` is a
    callback.
    """
    alternative = ""
    if not database.is_local and (callable(confirm) or not database.is_write_allowed):
        if not (callable(confirm) or warnings):
            alternative = f"Or pass uri={database.uri!r}: NEO4J_URI alone allows no write."
        warnings = [f"In the {database}, kgdb will {action}", *warnings]
    require_confirmation(warnings, confirm, alternative)
    database.is_write_allowed = True
