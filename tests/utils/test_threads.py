import json
import os
import subprocess
import sys

import pytest

from kgdb.utils import threads

CGROUPS_V1 = "2:memory:/job\n1:cpu,cpuacct:/outer/job\n0::/\n"
HOST_SCRIPT = """
import gc, json, os
before = dict(os.environ)
import kgdb
from kgdb.utils import threads
threads.read_cpu_quota = lambda root: 1
kgdb.open
import numba, torch
from kgdb.kernels.thread_pool import use_torch_thread_count
get_kernel_threads = use_torch_thread_count(lambda: numba.get_num_threads())
counts = [get_kernel_threads(), torch.get_num_threads(), numba.get_num_threads()]
torch.set_num_threads(2)
changed = [name for name in os.environ.keys() - before if name.startswith(("OMP", "GOMP", "NUMBA"))]
print(json.dumps([*counts, get_kernel_threads(), changed, gc.isenabled()]))
"""


def make_v1_files(directory, quota):
    return {
        f"{directory}/cpu.cfs_quota_us": f"{quota}\n",
        f"{directory}/cpu.cfs_period_us": "100000\n",
    }


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, None),
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "5000 100000\n"}, 1),
        ("0::/a/b\n", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("0::/a\n", {"other/cpu.max": "100000 100000"}, None),
        (CGROUPS_V1, make_v1_files("cpu,cpuacct/outer/job", -1), None),
        (
            CGROUPS_V1,
            make_v1_files("cpu,cpuacct/outer/job", -1) | make_v1_files("cpu,cpuacct/outer", 400000),
            4,
        ),
        (CGROUPS_V1, make_v1_files("cpu,cpuacct", 200000), 2),
        (None, {}, None),
    ],
)
def test_read_cpu_quota_returns_smallest_cgroup_limit(tmp_path, groups, files, expected):
    cgroup_files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (cgroup_files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert threads.read_cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(
    ("environment", "cpu_count", "added"),
    [
        ({}, 8, {}),
        ({}, 2, {"OMP_NUM_THREADS": "2", "POLARS_MAX_THREADS": "2"}),
        ({"OMP_NUM_THREADS": "4,1"}, 2, {"POLARS_MAX_THREADS": "4"}),
        ({"POLARS_MAX_THREADS": "5"}, 2, {"OMP_NUM_THREADS": "2"}),
    ],
)
def test_configure_process_keeps_user_thread_settings(monkeypatch, environment, cpu_count, added):
    environment = environment | {"OMP_WAIT_POLICY": "ACTIVE"}
    monkeypatch.setattr(os, "environ", dict(environment))
    monkeypatch.setattr(threads, "get_available_cpu_count", lambda: cpu_count)
    monkeypatch.setattr(threads, "_get_cpu_count", lambda: 8)
    threads.configure_process()
    assert os.environ == environment | added


def test_kernels_use_torch_thread_count_and_keep_host_settings():
    inherited = {key: value for key, value in os.environ.items() if "_NUM_THREADS" not in key}
    environment = inherited | {"NUMBA_NUM_THREADS": "3"}
    output = subprocess.check_output([sys.executable, "-c", HOST_SCRIPT], env=environment)
    assert json.loads(output) == [1, 1, 3, 2, [], True]
