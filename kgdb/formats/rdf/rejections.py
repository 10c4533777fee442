"""Count and list the input that an RDF reader skips."""

from collections import Counter
from dataclasses import dataclass, field

from kgdb.errors import InputError

MAX_MESSAGES = 1000


@dataclass
class RejectionLog:
    """The skipped triples. `skip_bad` makes invalid input a rejection instead of an error."""

    skip_bad: bool = False
    counts_by_reason: Counter[str] = field(default_factory=Counter)
    # The first `MAX_MESSAGES` messages, each with its location.
    messages: list[str] = field(default_factory=list)

    def reject(self, reason: str, location: str, message: str, count: int = 1) -> None:
        """Record `count` invalid triples, or raise `InputError` unless `skip_bad` is set."""
        if not self.skip_bad:
            raise InputError(f"{location}: {message} Correct it, or leave it out with --skip-bad.")
        self.record_skipped(reason, location, message, count)

    def record_skipped(self, reason: str, location: str, message: str, count: int = 1) -> None:
        """Record `count` skipped triples under `reason`, whatever `skip_bad` is."""
        self.counts_by_reason[reason] += count
        if len(self.messages) < MAX_MESSAGES:
            self.messages.append(f"{location}: {message}")
