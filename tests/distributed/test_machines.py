"""Two torchrun agents in two network namespaces, connected only by a veth pair."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kgdb
from tests.toy_data import make_town_triples

ADDRESSES, INTERFACE = ("10.0.0.1", "10.0.0.2"), "veth0"


def run_ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def machines():
    names, created = [f"kgdb-{secrets.token_hex(6)}" for _ in ADDRESSES], []
    try:
        try:
            for name in names:
                run_ip("netns", "add", name)
                created.append(name)
            peer_arguments = "peer", "name", INTERFACE, "netns", names[1]
            run_ip("-n", names[0], "link", "add", INTERFACE, "type", "veth", *peer_arguments)
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("needs permission to create network namespaces")
        for name, address in zip(names, ADDRESSES, strict=True):
            run_ip("-n", name, "address", "add", f"{address}/30", "dev", INTERFACE)
            for link in ("lo", INTERFACE):
                run_ip("-n", name, "link", "set", link, "up")
        yield names
    finally:
        for name in created:
            run_ip("netns", "delete", name)


@pytest.mark.thorough
def test_two_machines_without_shared_directory_train_one_model(machines, tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": INTERFACE, "OMP_NUM_THREADS": "1"}
    environment |= {"PYTHONPATH": str(Path(kgdb.__file__).parents[1])}
    processes = []
    for rank, name in enumerate(machines):
        (home := tmp_path / str(rank)).mkdir()
        (home / "towns.tsv").write_text(
            "".join("\t".join(triple) + "\n" for triple in make_town_triples())
        )
        arguments = [shutil.which("ip"), "netns", "exec", name, sys.executable]
        arguments += ["-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={rank}"]
        arguments += [f"--master-addr={ADDRESSES[0]}", "-m", "kgdb", "train", "towns.tsv"]
        arguments += ["--out=model", "--epochs=8", "--dim=16", "--calibrate=false", "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(arguments, cwd=home, env=environment, **pipes))
    try:
        (document, leader_stderr), (follower_stdout, follower_stderr) = (
            run.communicate(timeout=300) for run in processes
        )
    finally:
        for run in processes:
            run.terminate()
            run.wait()
    assert [run.returncode for run in processes] == [0, 0], leader_stderr + follower_stderr
    assert follower_stdout == ""
    assert not (tmp_path / "1" / "model").exists()
    report = kgdb.open(tmp_path / "0" / "model").evaluate()
    assert report["beats_popularity"]
    assert report["mr"] == json.loads(document)["metrics"]["mr"]
    (link,) = json.loads(
        run_ip("-n", machines[1], "-json", "-statistics", "link", "show", INTERFACE)
    )
    assert link["stats64"]["tx"]["bytes"] > 100_000
