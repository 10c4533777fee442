"""The token that `kgdb serve` requires and prints."""

import json
import os
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from typer.testing import CliRunner

from kgdb import cli
from kgdb.service import server
from kgdb.service.access import AccessPolicy
from tests.service.helpers import TOKEN

URL = "http://127.0.0.1:8000"


@pytest.fixture
def run_serve(monkeypatch):
    """Run the command without opening a port, and return its result and `AccessPolicy`."""
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if k != "KGDB_TOKEN"})
    policies = []

    def open_service(directory, access, **options):
        policies.append(access)
        return nullcontext(SimpleNamespace(name="towns", url=URL, run=lambda: None))

    def run_serve(*arguments):
        result = CliRunner().invoke(cli.app, ["serve", "towns", *arguments])
        return result, policies.pop() if policies else None

    monkeypatch.setattr(server, server.open_service.__name__, open_service)
    return run_serve


def test_serve_generates_and_prints_a_new_token_at_each_start(run_serve):
    result, access = run_serve()
    assert f"{URL}/#token={access.token} " in result.stdout
    result, second_access = run_serve("--json")
    output = json.loads(result.stdout)
    assert (output["url"], output["token"]) == (URL, second_access.token)
    assert second_access.token != access.token


def test_serve_never_prints_a_given_token(run_serve):
    for options in ([], ["--json"]):
        result, access = run_serve("--token", TOKEN, *options)
        assert access.token == TOKEN
        assert TOKEN not in result.output


def test_no_auth_disables_the_token(run_serve):
    result, access = run_serve("--no-auth")
    assert access.token is None
    assert f"{URL} " in result.stdout


@pytest.mark.parametrize(
    "option", [["--host", "0.0.0.0"], ["--allow-host", "kg.example"], ["--token", TOKEN]]
)
def test_no_auth_is_refused_beyond_loopback_and_with_a_token(run_serve, option):
    result, access = run_serve("--no-auth", *option)
    assert access is None
    assert "--no-auth" in str(result.exception)


def test_default_access_refuses_a_request_without_a_token():
    with pytest.raises(HTTPException, match="401"):
        AccessPolicy().authorize_request(Headers({"host": "localhost"}), is_public=False)
