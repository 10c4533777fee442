import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kgdb
from kgdb.kernels import cache, kernel_helper, nogil_kernel
from kgdb.utils.progress import use_listener

PACKAGE_DIRECTORY = Path(kgdb.__file__).parent
KERNEL_PACKAGE = cache.__package__
KERNEL_FILES = sorted(
    path.relative_to(PACKAGE_DIRECTORY.parent)
    for path in PACKAGE_DIRECTORY.glob("**/kernels/**/*.py")
)
# The kernel calls a helper, which reads a constant that the kernel does not import itself.
PROBE_SOURCES = {
    "__init__.py": "",
    "kernel.py": f"""
from {KERNEL_PACKAGE} import {{threaded}}
from kgdb.probe.kernels.helper import add_increment

@{{threaded}}
def increment(x):
    return add_increment(x)
""",
    "helper.py": f"""
from {KERNEL_PACKAGE} import {{inlined}}
from kgdb.probe.kernels.constants import INCREMENT

@{{inlined}}
def add_increment(x):
    return x + INCREMENT
""",
    "constants.py": "INCREMENT = 1\n",
}
PROBE_SCRIPT = """
import sys
from {progress_module} import {listen}
from kgdb.probe.kernels.kernel import increment
with {listen}(lambda note: print(note.text, file=sys.stderr)):
    print(*[increment(x) for x in {values}], sum(increment.stats.cache_misses.values()))
"""


@pytest.fixture
def install_directory(tmp_path):
    """A copy of kgdb with one more package of kernels, at another path than the cache module."""
    shutil.copytree(
        PACKAGE_DIRECTORY, tmp_path / "kgdb", ignore=shutil.ignore_patterns("__pycache__")
    )
    probe_directory = tmp_path / "kgdb/probe/kernels"
    probe_directory.mkdir(parents=True)
    decorators = {"threaded": nogil_kernel.__name__, "inlined": kernel_helper.__name__}
    for name, source in PROBE_SOURCES.items():
        (probe_directory / name).write_text(source.format(**decorators))
    return tmp_path


def start_probe(install_directory, *values):
    """Start a process that prints the kernel's result per value, then its cache misses."""
    script = PROBE_SCRIPT.format(
        progress_module=use_listener.__module__, listen=use_listener.__name__, values=values
    )
    environment = {"KGDB_CACHE": str(install_directory / "cache"), "NUMBA_CACHE_DIR": ""}
    return subprocess.Popen(
        [sys.executable, "-B", "-c", script],
        cwd=install_directory,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def read_output(process):
    stdout, stderr = process.communicate()
    assert not stderr
    return stdout.split()


def test_cache_recompiles_only_changed_or_corrupt_kernels(install_directory):
    installed_paths = set((install_directory / "kgdb").rglob("*"))
    processes = [start_probe(install_directory, 1, 1.5), start_probe(install_directory, 1.5, 1)]
    first, second = map(read_output, processes)
    assert (first[:2], second[:2]) == (["2", "2.5"], ["2.5", "2"])
    assert int(first[2]) + int(second[2]) == 2
    assert set((install_directory / "kgdb").rglob("*")) == installed_paths

    corrupt_file, _ = (install_directory / "cache").rglob("*.kernel")
    corrupt_file.write_bytes(corrupt_file.read_bytes()[:1000])
    assert read_output(start_probe(install_directory, 1, 1.5)) == ["2", "2.5", "1"]

    (install_directory / "kgdb/probe/kernels/constants.py").write_text("INCREMENT = 7\n")
    assert read_output(start_probe(install_directory, 1)) == ["8", "1"]


def test_kernels_run_and_warn_once_if_cache_is_unwritable(install_directory):
    (install_directory / "cache").touch()
    stdout, stderr = start_probe(install_directory, 1, 1.5).communicate()
    assert stdout.split() == ["2", "2.5", "2"]
    assert stderr.count("Cannot cache compiled kernels") == 1
    assert "KGDB_CACHE" in stderr


@pytest.mark.parametrize("relative_path", KERNEL_FILES, ids=str)
def test_find_source_files_includes_every_imported_module(relative_path):
    path = PACKAGE_DIRECTORY.parent / relative_path
    source_paths = {
        source.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("")
        for source in cache.find_source_files(path)
    }
    modules = {".".join(source.parts).removesuffix(".__init__") for source in source_paths}
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("kgdb") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            assert node.module in modules or not node.module.startswith("kgdb")
