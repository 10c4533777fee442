"""The `serve` command."""

import os
import sys
from contextlib import suppress
from typing import Annotated

from typer import Option

from kgdb.cli import display, options
from kgdb.errors import InputError
from kgdb.utils import threads


@display.show_progress()
def serve_model(
    model_directory: options.ModelDirectory,
    port: Annotated[int, Option(min=0, max=65535, help="The port; 0 selects a free one")] = 8000,
    host: Annotated[str, Option(help="The address to listen on")] = "127.0.0.1",
    token: Annotated[
        str | None,
        Option(
            envvar="KGDB_TOKEN",
            help="The bearer token that clients must send [default: KGDB_TOKEN, or a new one]",
        ),
    ] = None,
    no_auth: Annotated[
        bool, Option("--no-auth", help="Require no token, from any local account. Loopback only")
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Another host name by which clients reach it"),
    ] = None,
    allow_review: Annotated[
        bool, Option("--allow-review", help="Let clients accept and reject links")
    ] = False,
    name: options.PublishedName = None,
    uri: options.Uri = None,
    as_json: options.Json = False,
) -> None:
    """Serve a model and its graph over HTTP, with a page to explore and review links."""
    from kgdb.service.access import AccessPolicy, generate_token

    if no_auth and token is not None:
        raise InputError("--no-auth conflicts with --token and KGDB_TOKEN. Remove one of them.")
    # Only a generated token is printed: the user's own may be long-lived, and stdout may be a log.
    generated_token = generate_token() if token is None and not no_auth else None
    token = generated_token or token
    host_names = tuple(allow_host or ())
    access = AccessPolicy(host=host, token=token, names=host_names, allows_review=allow_review)
    # Read on import. Idle threads would spin, and take the cores that HTTP and Neo4j need.
    threads.disable_spin_waiting()
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    from kgdb.service.server import open_service

    with open_service(model_directory, access, port=port, uri=uri, name=name) as service:
        _print_address(service.name, service.url, generated_token, as_json)
        sys.stdout.flush()
        with suppress(KeyboardInterrupt):
            service.run()


def _print_address(name: str, url: str, token: str | None, as_json: bool) -> None:
    """Print the service's URL and its bearer `token`, as JSON if `as_json` and else as text."""
    page_url = f"{url}/#token={token}" if token else url
    text = f"Serving {name!r} at {page_url} (API: /docs). Ctrl-C stops it."
    if token:
        text += (
            f"\nAPI clients send the header 'Authorization: Bearer {token}'."
            "\nThe token changes at each start, unless you set KGDB_TOKEN."
        )
    display.print_result(
        {"name": name, "url": url, "page_url": page_url, "token": token}, text, as_json
    )
