"""The generated references match the code. tests/test_docs.py patches the public functions."""

import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_references_are_current():
    pages = runpy.run_path(str(ROOT / "scripts/references.py"))["render_pages"]()
    stale = [path.name for path, text in pages.items() if path.read_text() != text]
    assert stale == [], "Run: python scripts/references.py"
