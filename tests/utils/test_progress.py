"""Notes reach a listener or `logging`, and never both."""

import logging
from contextlib import nullcontext

import pytest

import kgdb
from kgdb.cli import display
from kgdb.utils import progress

CONFUSABLE_TRIPLES = [("a", "r", "b"), ("a ", "r", "b")]


@pytest.mark.parametrize("show_progress", [nullcontext, display.show_progress])
def test_load_prints_note_once_in_python_and_cli(show_progress, capsys):
    # Without pytest's handlers, as in a program that configures no logging.
    with pytest.MonkeyPatch.context() as patch, show_progress():
        patch.setattr(logging.root, "handlers", [])
        kgdb.load(CONFUSABLE_TRIPLES)
    assert capsys.readouterr().err.count("look alike") == 1


@pytest.mark.parametrize(
    ("module_name", "level"),
    [("kgdb.formats.tabular.triples", logging.WARNING), ("kgdb.tuning.search", logging.INFO)],
)
def test_note_logs_escaped_text_at_level_of_module(caplog, module_name, level):
    def emit_note():
        progress.note("100%s \x1b[2J")

    emit_note.__module__ = module_name
    with caplog.at_level(logging.INFO, "kgdb"):
        emit_note()
    assert caplog.record_tuples == [(module_name, level, r"100%s \x1b[2J")]
