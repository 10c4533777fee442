"""Locates a container's resource limits in cgroup v1 or v2."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def list_cgroup_directories(controller: str, root: Path = Path("/")) -> Iterator[Path]:
    """Yield the directories of this process's `controller` cgroups and of their ancestors."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text("utf-8").splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            # A container may see its cgroup mounted at the root, not at the listed path.
            path = PurePosixPath(group.lstrip("/"))
            for ancestor in (path, *path.parents):
                yield root / "sys/fs/cgroup" / controllers / ancestor
