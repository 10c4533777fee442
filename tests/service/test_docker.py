"""Tests of the Docker files that need no Docker engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kgdb import db
from tests.neo4j_fixtures import open_empty_database
from tests.service.helpers import TOKEN, Client

ROOT = Path(__file__).parents[2]
DOCKER_DIRECTORY = ROOT / "docker"
PLUGIN_DIRECTORIES = [
    "/usr/libexec/docker/cli-plugins",
    str(Path.home() / ".docker" / "cli-plugins"),
]


def test_compose_file_requires_both_secrets():
    compose = shutil.which(
        "docker-compose", path=os.pathsep.join([*PLUGIN_DIRECTORIES, os.environ["PATH"]])
    )
    if not compose:
        pytest.skip("needs Docker Compose")

    def render_config(**secrets):
        command = [compose, "--env-file", os.devnull, "config", "--format", "json"]
        return subprocess.run(
            command, cwd=DOCKER_DIRECTORY, env=secrets, capture_output=True, text=True
        )

    assert "Choose a password" in render_config(KGDB_TOKEN=TOKEN).stderr
    assert "Choose a token" in render_config(NEO4J_PASSWORD="a-password").stderr
    services = json.loads(render_config(KGDB_TOKEN=TOKEN, NEO4J_PASSWORD="a-password").stdout)[
        "services"
    ]
    for service in services.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert "/data" in [volume["target"] for volume in service["volumes"]]
    assert services["service"]["depends_on"]["neo4j"]["condition"] == "service_healthy"
    assert Path(services["service"]["build"]["context"]) == ROOT.resolve()


def test_dockerfile_copies_existing_unignored_paths():
    lines = re.findall(
        r"^COPY (?!--from)(?:--\S+ )?(.+) \S+$", (DOCKER_DIRECTORY / "Dockerfile").read_text(), re.M
    )
    copied_paths = set(" ".join(lines).split())
    assert copied_paths == set(
        re.findall(r"^!(.+)", (DOCKER_DIRECTORY / "Dockerfile.dockerignore").read_text(), re.M)
    )
    assert [path for path in copied_paths if not (ROOT / path).exists()] == []


@pytest.mark.thorough
def test_entrypoint_trains_once_and_serves_model(neo4j, tmp_path):
    (tmp_path / "kgdb").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m kgdb "$@"\n')
    (tmp_path / "kgdb").chmod(0o700)
    # With a separate KGDB_HOME, the test server is external, as in a container.
    environment = (
        os.environ
        | db.LocalServer().get_environment()
        | {
            "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
            "KGDB_HOME": str(tmp_path),
            "KGDB_TOKEN": TOKEN,
            "KGDB_TRAINING": "--model distmult --epochs 1 --dim 8 --calibrate false -n 10",
        }
    )
    entrypoint = DOCKER_DIRECTORY / "entrypoint.sh"
    with subprocess.Popen(
        [entrypoint, "--port", "0"], env=environment, stdout=subprocess.PIPE, text=True
    ) as service:
        try:
            url = next(line for line in service.stdout if line.startswith("Serving")).split()[3]
            healthcheck_command = [
                sys.executable,
                DOCKER_DIRECTORY / "healthcheck.py",
                url.rpartition(":")[2],
            ]
            assert subprocess.run(healthcheck_command).returncode == 0
            client, auth_headers = Client(url), {"Authorization": f"Bearer {TOKEN}"}
            client.get("/model", 401)
            assert (
                len(client.get("/predict", headers=auth_headers, head="Oslo", relation="borders"))
                == 10
            )
            assert client.get("/neighbourhood", headers=auth_headers, node="Oslo")["predicted"]
        finally:
            service.terminate()
    second_run = subprocess.run(
        [entrypoint, "--help"], env=environment, capture_output=True, text=True
    )
    assert second_run.stdout.startswith("Usage: kgdb serve")
    with open_empty_database(db.LocalServer()):
        subprocess.run([entrypoint, "--help"], env=environment, capture_output=True, check=True)
    assert [model.name for model in db.list_published_models(neo4j)] == ["world"]
