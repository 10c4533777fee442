"""What Python 3.15 and Windows checkouts need, tested on any platform."""

import subprocess
from pathlib import Path

import pytest

from kgdb.graph import pyg

ROOT = Path(__file__).parents[1]


def test_replaced_eval_type_gives_layers_the_same_signatures(monkeypatch):
    from kgdb.encoders import RelationalConv, WGCNConv

    def get_signatures():
        layers = WGCNConv(4, 4, 2), RelationalConv(4, 4, 2)
        return [layer.inspector.get_signature("message") for layer in layers]

    expected = get_signatures()
    monkeypatch.setattr("torch_geometric.inspector.eval_type", pyg._evaluate_annotation)
    assert get_signatures() == expected
    assert pyg._evaluate_annotation("list[Item]", {"Item": int}) == list[int]


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a Git checkout")
@pytest.mark.parametrize("path", ["docker/entrypoint.sh", "run", "loaders/world/world.tsv"])
def test_autocrlf_checkout_keeps_line_feeds(path):
    command = ["git", "-c", "core.autocrlf=true", "cat-file", "--filters", f"HEAD:{path}"]
    contents = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    assert b"\n" in contents
    assert b"\r" not in contents
