"""A seeded sample of the fault injection trials of benchmarks/kills.py."""

from functools import cache
from random import Random

import pytest

from tests.parallel import mark_thorough

from . import trials
from .jobs import JOBS, JobFixtures

DEFAULT_JOB_NAMES = {"train", "update", "publish"}


@pytest.fixture(scope="module")
def get_job(local_servers, tmp_path_factory):
    fixtures = JobFixtures(tmp_path_factory.mktemp("world"))
    return cache(lambda name: JOBS[name](fixtures))


@pytest.mark.parametrize(
    "name", [name if name in DEFAULT_JOB_NAMES else mark_thorough(name) for name in JOBS]
)
def test_killed_command_keeps_state_and_rerun_completes(get_job, name):
    assert trials.kill_command(get_job(name), Random(1)).exit_code < 0


def test_update_on_full_disk_keeps_old_model(get_job):
    assert "Error: Cannot save" in trials.fill_disk(get_job("update"), Random(0)).output


def test_concurrent_updates_match_single_update(get_job):
    assert trials.run_concurrently(get_job("update"), Random(0)).exit_code == 0


@pytest.mark.thorough
@pytest.mark.restarts_server
def test_server_restarts_after_disk_full(get_job):
    assert "make room" in trials.fill_server_disk(get_job("load"), Random(0)).output
