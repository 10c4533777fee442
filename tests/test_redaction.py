"""Secrets must not appear in messages, tracebacks, reprs or the process list."""

import os
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

import kgdb
from kgdb.cli import secrets
from kgdb.db import DatabaseAddress
from kgdb.db.server import launch
from kgdb.errors import InputError, redact_secrets

SECRET = "hunter2"
ADDRESSES = [
    f"neo4j://neo4j:{SECRET}@localhost:7687",
    f"bolt+s://me:a/b@{SECRET}@localhost",
    f"neo4j://localhost?password={SECRET}",
    f"neo4j:/neo4j:{SECRET}@localhost",
    f"neo4j+x://neo4j:{SECRET}@localhost",
    f"https://me:{SECRET}@localhost/facts.tsv?token={SECRET}",
]
CALLS = {
    "as a source": kgdb.load,
    "as a database": DatabaseAddress,
    "as attributes": lambda address: kgdb.load([("a", "r", "b")], attributes=address),
    "as tables": kgdb.init,
}


@pytest.mark.parametrize("address", ADDRESSES)
@pytest.mark.parametrize("usage", CALLS)
def test_address_with_password_is_rejected_and_redacted(address, usage):
    with pytest.raises(InputError) as error:
        CALLS[usage](address)
    assert SECRET not in "".join(traceback.format_exception(error.value)) + repr(error.value)


@pytest.mark.parametrize("text", ["http://a.org:80/@me", "mailto:me@a.org", "a:1 b@c", "x?id=3"])
def test_redaction_keeps_text_without_secrets(text):
    assert redact_secrets(text) == text


def test_usage_error_redacts_address():
    command = [sys.executable, "-m", "kgdb", "stats", "world", ADDRESSES[0], "--json"]
    child = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "NEO4J_PASSWORD" in child.stderr
    assert SECRET not in child.stdout + child.stderr


@pytest.mark.parametrize("option", [["--token", SECRET], [f"--token={SECRET}"]])
def test_token_is_removed_from_command_line(option):
    script = (
        f"import os, psutil, {secrets.__name__} as s; s.protect_command_line(); "
        "print(*psutil.Process().cmdline()[3:], os.environ['KGDB_TOKEN'])"
    )
    command = [sys.executable, "-c", script, "serve", *option, "model"]
    assert subprocess.check_output(command, text=True).split() == ["serve", "model", SECRET]


def test_java_inherits_no_secret(monkeypatch):
    for name in ("NEO4J_PASSWORD", "KGDB_TOKEN"):
        monkeypatch.setitem(os.environ, name, SECRET)
    assert SECRET not in launch.build_environment(Path()).values()
