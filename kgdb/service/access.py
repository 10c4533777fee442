"""Access control: the bind address, the allowed host names and the bearer token."""

import re
import secrets
from dataclasses import dataclass, field
from hmac import compare_digest
from ipaddress import IPv4Address, IPv6Address, ip_address

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from kgdb.db.address import LOOPBACK_HOST
from kgdb.errors import InputError

MIN_TOKEN_LENGTH = 16
TOKEN_HINT = "Set KGDB_TOKEN to a secret, such as the output of `openssl rand -hex 24`."
MISSING_TOKEN_MESSAGE = (
    "Send the header Authorization: Bearer TOKEN, with the token that `kgdb serve` printed at "
    "start-up or the value of KGDB_TOKEN."
)
HOST_HEADER = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d{1,5})?", re.ASCII)


def generate_token() -> str:
    """Return a random bearer token of 48 hexadecimal digits."""
    return secrets.token_hex(24)


@dataclass(frozen=True, kw_only=True)
class AccessPolicy:
    """The rules that a request must satisfy to reach the application.

    Raises:
        InputError: If the token or a host name is invalid, or a non-loopback host has no token.
    """

    host: str = LOOPBACK_HOST
    # None disables authentication, which is allowed on loopback only.
    token: str | None = field(default_factory=generate_token, repr=False)
    # Additional allowed values of the Host header, such as the name of a proxy.
    names: tuple[str, ...] = ()
    allows_review: bool = False

    def __post_init__(self) -> None:
        if self.token is None:
            if external_hosts := [
                name for name in (self.host, *self.names) if not _is_loopback(name)
            ]:
                raise InputError(
                    f"Serving as {external_hosts[0]!r} exposes the graph to other machines, "
                    "so it requires a token. Remove --no-auth, which is for loopback only."
                )
        elif not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", self.token):
            raise InputError(
                f"The token needs {MIN_TOKEN_LENGTH} or more ASCII characters, and no spaces. "
                f"{TOKEN_HINT}"
            )
        for name in self.names:
            if _parse_hostname(name) != name.lower():
                raise InputError(
                    f"{name!r} is not a host name. Pass --allow-host a name without a scheme "
                    "or a port, such as kg.example.org."
                )

    def authorize_request(self, headers: Headers, *, is_public: bool) -> None:
        """Validate the Host, Origin and Authorization headers of a request.

        Args:
            headers: The request headers.
            is_public: Whether the route exposes no graph data, and so needs no token.

        Raises:
            HTTPException: 403 for a disallowed Host or Origin, 401 for a missing or wrong token.
        """
        host = headers.get("host", "").lower()
        if not self._is_allowed_host(_parse_hostname(host)):
            # Prevents DNS rebinding, which would make another site same-origin.
            raise HTTPException(
                403,
                f"The Host {host!r} is not allowed. Use localhost, or start the service "
                "with --allow-host NAME and without --no-auth.",
            )
        origin = headers.get("origin")
        is_cross_origin = origin is not None and origin not in (f"http://{host}", f"https://{host}")
        # Images and links carry no Origin. A link from elsewhere may still open the page.
        is_cross_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if is_cross_origin or (is_cross_site and not is_public):
            raise HTTPException(
                403, "Cross-origin request refused: Origin or Sec-Fetch-Site names another site."
            )
        if self.token and not is_public:
            scheme, _, client_token = headers.get("authorization", "").partition(" ")
            token_matches = compare_digest(client_token.encode(), self.token.encode())
            if scheme.lower() != "bearer" or not token_matches:
                raise HTTPException(
                    401,
                    "The token is wrong." if client_token else MISSING_TOKEN_MESSAGE,
                    {"WWW-Authenticate": "Bearer"},
                )

    def _is_allowed_host(self, name: str) -> bool:
        """Return whether `name` is loopback or, with a token, an allowed name or an IP address."""
        if _is_loopback(name):
            return True
        # An IP address cannot be the target of DNS rebinding.
        names = [allowed.lower() for allowed in (self.host, *self.names)]
        return bool(self.token and name) and (name in names or _parse_ip_address(name) is not None)


def _parse_hostname(host: str) -> str:
    """Return the lower-case host of a Host header, without its port, or "" if it is malformed."""
    match = HOST_HEADER.fullmatch(host.lower())
    return (match["ipv6"] or match["name"]) if match else ""


def _parse_ip_address(name: str) -> IPv4Address | IPv6Address | None:
    """Parse `name` as an IP address, or return None if it is not one."""
    try:
        return ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    """Return whether `name` is "localhost" or a loopback IP address."""
    address = _parse_ip_address(name)
    return address.is_loopback if address else name.lower() == "localhost"
