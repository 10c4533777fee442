"""Records reviewers' verdicts on links. Verdicts belong to the graph, and outlive its models."""

import math
import time

from kgdb.db.connection import Database, QueryRunner, ReadOnlyError, Row, is_write_refusal
from kgdb.db.cypher import get_named_query
from kgdb.errors import DatabaseError, InputError

# The named queries that write.
REVIEW_ACTIONS = ("accept", "reject", "withdraw")


def apply_review(
    db: Database,
    action: str,
    parameters: Row,
    *,
    only: str | None = None,
    deadline: float = math.inf,
) -> Row:
    """Accept or reject a link, or withdraw its verdict, in one transaction.

    Args:
        db: The database.
        action: One of `REVIEW_ACTIONS`.
        parameters: The parameters of the named query `action`.
        only: If set, the only verdict that may be withdrawn.
        deadline: The `time.monotonic` time after which no commit begins.

    Returns:
        The link, its verdict ("accepted", "rejected", "fact" or None) and whether that changed.

    Raises:
        InputError: If the link is unknown, or `action` does not apply to it.
        ReadOnlyError: If the database does not accept writes.
        DatabaseError: If `deadline` has passed.
    """

    def run_transaction(run: QueryRunner) -> Row:
        """Run the review query and return its row. Raise to roll back if invalid or too late."""
        rows = list(run(get_named_query(action).text, **parameters))
        _check_review_result(db, action, parameters, rows, only)
        if time.monotonic() >= deadline:
            raise DatabaseError(f"The {db} took too long to {action} the link. Try again.")
        return rows[0]

    try:
        return db.run_transaction(run_transaction, writes=True)
    except DatabaseError as error:
        if is_write_refusal(error.__cause__):
            raise ReadOnlyError(str(error)) from error
        raise


def _check_review_result(
    db: Database, action: str, parameters: Row, rows: list[Row], expected_verdict: str | None
) -> None:
    """Raise `InputError` if the `rows` of a review query show that `action` is not allowed.

    That is so if a node is missing, if a rejected link is a triple of the source, or if the
    withdrawn verdict is not `expected_verdict`.
    """
    link = " ".join(repr(parameters[key]) for key in ("head", "relation", "tail"))
    if not rows:
        raise InputError(
            f"Cannot {action} {link}: the model {parameters['model']!r} in the {db} lacks one of "
            "the three, or its node was deleted. Check the ids, or publish the model again."
        )
    if action == "reject" and rows[0]["verdict"] == "fact":
        raise InputError(
            f"Cannot reject {link}: it is a fact of the source or holds data of yours, and kgdb "
            "deletes neither. Remove it from the source or the database first."
        )
    if expected_verdict and rows[0]["withdrawn"] not in (expected_verdict, None):
        raise InputError(
            f"Cannot withdraw {link} as {expected_verdict}: it has since been "
            f"{rows[0]['withdrawn']}, and that verdict stays."
        )
