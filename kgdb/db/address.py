"""Database URIs and credentials."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from kgdb.errors import InputError, redact_secrets

URI_SCHEMES = tuple(f"{name}{tls}://" for name in ("neo4j", "bolt") for tls in ("", "+s", "+ssc"))
DEFAULT_USERNAME = "neo4j"
DEFAULT_PORT = 7687
LOOPBACK_HOST = "127.0.0.1"


def is_address(text: str) -> bool:
    """Return whether `text` is a database URI rather than a file path or a loader name."""
    return text.lower().startswith(URI_SCHEMES)


@dataclass(frozen=True)
class DatabaseAddress:
    """The URI and credentials of one database.

    Attributes:
        uri: A `neo4j://` or `bolt://` URI, optionally with `+s` or `+ssc`, without credentials or a
            path.
        username: The login name.
        password: The password, or None to connect without authentication.
        database: The database name, or None for the user's home database.
        is_local: Whether the URI is that of the `LocalServer`.

    Raises:
        InputError: `uri` is malformed, or contains credentials or a path.
    """

    uri: str
    username: str = DEFAULT_USERNAME
    password: str | None = field(default=None, repr=False)
    database: str | None = None
    is_local: bool = False

    def __post_init__(self) -> None:
        # Checked first, so that no message repeats a password.
        if "@" in self.uri or redact_secrets(self.uri) != self.uri:
            raise InputError(
                "The database address contains a user name or password. Leave them out, and set "
                "NEO4J_USERNAME and NEO4J_PASSWORD."
            )
        try:
            parts = urlsplit(self.uri)
            is_valid = is_address(self.uri) and bool(parts.hostname) and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise InputError(
                f"{self.uri!r} is not a database address. Write it as neo4j://HOST:PORT, "
                "neo4j+s://HOST:PORT or bolt://HOST:PORT."
            )
        if parts.path.strip("/"):
            raise InputError(
                f"The address {self.uri} has a path. Leave it out, and name the database in "
                "NEO4J_DATABASE."
            )

    @property
    def hostname(self) -> str:
        """The host of `uri`, or "" if it has none."""
        return urlsplit(self.uri).hostname or ""

    @property
    def port(self) -> int:
        """The port of `uri`, or `DEFAULT_PORT` if it has none."""
        return urlsplit(self.uri).port or DEFAULT_PORT
