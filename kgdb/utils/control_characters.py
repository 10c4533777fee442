"""Escapes the characters with which text from a source could control a terminal."""

import re

# Includes bidirectional overrides, and lone surrogates, which cannot be encoded.
CONTROL_CHARACTER_PATTERN = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def escape_text(text: str) -> str:
    """Escape control characters other than newline, so that a name cannot control the terminal."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: repr(match[0])[1:-1], text)
