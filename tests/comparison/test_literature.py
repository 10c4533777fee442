import pytest

from benchmarks import literature
from benchmarks.literature import Cell

TRANSE, DISTMULT = Cell("transe", "wn18"), Cell("distmult", "wn18")


def make_row(cell, value, budget=60, target=0.9):
    fields = {"figure": value, "budget": budget, "target": target, "seconds": 59, "sample": ""}
    empty_fields = dict.fromkeys(("ties", "threads", "epochs", "dim", "target_source"), "")
    return cell._asdict() | {key: str(value) for key, value in fields.items()} | empty_fields


@pytest.fixture
def measured_cells(monkeypatch, tmp_path):
    cells = []
    monkeypatch.setenv("KGDB_CACHE", str(tmp_path))
    monkeypatch.setattr(literature, "RESULTS", tmp_path / "literature.csv")

    def measure(cell, seconds):
        cells.append(cell)
        return make_row(cell, 0.8 if cell == TRANSE else 0.95, seconds)

    monkeypatch.setattr(literature, "measure", measure)
    return cells


def run_fill(seconds, short=False, again=False):
    assert not literature.fill([TRANSE, DISTMULT], seconds, short=short, again=again)


def test_cells_cover_the_benchmarks_with_published_targets():
    def list_sources(model):
        return [":".join(cell[1:]).removesuffix(":tuned") for cell in literature.cells_of(model)]

    assert list_sources("transe") == ["wn18", "fb15k", "wn11", "fb13", "wn18:paper"]
    assert list_sources("transg") == ["wn18", "wn11", "fb13"]
    assert list_sources("ntn") == ["wn11", "fb13"]
    assert list_sources("sacn") == ["fb15k-237", "wn18rr"]
    assert list_sources("convtranse") == ["fb15k-237"]
    assert list_sources("transc") == []
    assert list_sources("um") == ["wn18"]


def test_fill_runs_only_missing_or_requested_cells(measured_cells):
    run_fill(60)
    run_fill(60)
    assert measured_cells == [TRANSE, DISTMULT]
    run_fill(300, short=True)
    assert measured_cells[2:] == [TRANSE]
    run_fill(60, again=True)
    assert measured_cells[3:] == [TRANSE, DISTMULT]
    assert len(literature.read()) == 5


def test_fill_skips_a_cell_locked_by_another_process(measured_cells):
    with literature.lock(f"{TRANSE} 60"):
        run_fill(60)
    run_fill(60)
    assert measured_cells == [DISTMULT, TRANSE]


def test_table_shows_the_latest_run_and_marks_shortfalls():
    paper = Cell("transe", "wn18", "paper")
    lines = literature.table(
        [make_row(TRANSE, 0.95), make_row(TRANSE, 0.885), make_row(paper, 0.885)]
    )
    paper_line, default_line = lines.splitlines()[2:]
    assert "| 0.885 |  | 0.9 | **1.50 short** |" in default_line
    assert "| 0.885 |  | 0.9 | met |" in paper_line
