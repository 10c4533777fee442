import sys
import threading
import time

import pytest

from kgdb.training import cpu_contention


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU OpenMP")
def test_idle_teams_run_only_under_cpu_contention(monkeypatch):
    other_usage = {"seconds": 0, "increment": 0}
    stop_events = []

    def get_other_cpu_seconds(_):
        other_usage["seconds"] += other_usage["increment"]
        return other_usage["seconds"]

    def hold_idle_team(stop_event):
        stop_events.append(stop_event)
        stop_event.wait()

    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.setattr(cpu_contention.threads, "get_thread_count", lambda: 1024)
    monkeypatch.setattr(cpu_contention, "POLL_SECONDS", 0.005)
    monkeypatch.setattr(cpu_contention, "_get_other_cpu_seconds", get_other_cpu_seconds)
    monkeypatch.setattr(cpu_contention, "_hold_idle_team", hold_idle_team)
    initial_threads = set(threading.enumerate())
    with cpu_contention.limit_spin_waiting():
        time.sleep(0.05)
        assert not stop_events
        other_usage["increment"] = 1000
        wait_until(lambda: stop_events)
        other_usage["increment"] = 0
        wait_until(stop_events[0].is_set)
        other_usage["increment"] = 1000
        wait_until(lambda: len(stop_events) == 2)
    assert set(threading.enumerate()) <= initial_threads
