"""Control characters in names are escaped on a terminal."""

from kgdb.cli import display
from kgdb.utils import progress

NAME = "[bold]\x1b]0;x\x07\x9b2J\u202e\udc80"
ESCAPED_NAME = r"[bold]\x1b]0;x\x07\x9b2J\u202e\udc80"


def test_tables_and_notes_escape_control_characters(capsys):
    display.print_table([{NAME: NAME + "\n", "listed": [NAME]}])
    with display.show_progress():
        progress.note(NAME)
    stdout, stderr = capsys.readouterr()
    assert (stdout.count(ESCAPED_NAME), stdout.count("\n"), stderr) == (3, 2, ESCAPED_NAME + "\n")


def test_progress_bars_escape_control_characters(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    with progress.use_listener(bars := display._ProgressBars()), progress.task(NAME, 2) as task:
        task.update(1, f"on {NAME}")
        bars._progress.refresh()
    stderr = capsys.readouterr().err
    assert f"on {ESCAPED_NAME}" in stderr
    assert "\x07" not in stderr
