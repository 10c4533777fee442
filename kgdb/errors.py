"""Errors that users can correct, and the redaction of secrets from their messages.

Each message names the cause, the location and the remedy.
"""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

# `Path` drops a URL's second slash. Digits before a slash are a port, not a password.
_LOGIN = re.compile(r"(?<=[\w+]\w)(://?[^\s/:'\"]*:)(?!\d+/)\S*@")
_PARAMETER = re.compile(
    r"([?&;][\w-]{0,30}(?:password|pwd|token|secret|key|sig|signature|credential)=)[^\s&'\"]+",
    re.IGNORECASE,
)


def redact_secrets(text: str) -> str:
    """Replace the passwords and secret query parameters of the URLs in `text` with `***`."""
    return _PARAMETER.sub(r"\1***", _LOGIN.sub(r"\1***@", text))


def strip_credentials(url: str) -> str:
    """Return `url` without its user info and query, which may hold a token or a signature."""
    scheme, mark, rest = url.partition("://") if "://" in url else ("", "", url)
    return scheme + mark + re.split(r"[?#]", rest.rpartition("@")[2])[0]


class KgdbError(Exception):
    """Base of every error that kgdb raises on purpose."""

    def __init__(self, *args: object) -> None:
        # Messages quote user input, which may be a URL with a password.
        super().__init__(*(redact_secrets(arg) if isinstance(arg, str) else arg for arg in args))


class InputError(KgdbError):
    """A file, name or setting is wrong."""


class DatabaseError(KgdbError):
    """Neo4j cannot be reached or refuses the request."""


class TrainingError(KgdbError):
    """Fitting failed, or a model gives scores that are not numbers."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped training. As a `KeyboardInterrupt`, it also stops a loop of runs.

    Attributes:
        model: The best `Predictor` so far.
        folder: The directory in which `model` was saved, or None.
    """

    def __init__(self, text: str, model: Any, folder: Path | None) -> None:
        super().__init__(text)
        self.model, self.folder = model, folder


def format_suggestions(name: str, known: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that suggests similar `known` names, or ''."""
    spellings = {candidate.casefold(): candidate for candidate in known}
    near = get_close_matches(name.casefold(), spellings, n=3)
    return f" Did you mean {' or '.join(repr(spellings[n]) for n in near)}?" if near else ""
