"""Downloads and verifies the pinned jars of a Neo4j server."""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from kgdb.errors import DatabaseError, InputError
from kgdb.utils import paths, progress

# A file per version, a line per jar: `group:artifact:version[:classifier] sha256`.
PINS_DIRECTORY = Path(__file__).parent / "pins"
DOWNLOAD_THREAD_COUNT = 8


class PinnedJar(NamedTuple):
    """The SHA-256 checksum and Maven coordinates of a jar."""

    checksum: str
    group: str
    artifact: str
    version: str
    classifier: str = ""

    @property
    def filename(self) -> str:
        """The Maven filename: `artifact-version[-classifier].jar`."""
        return "-".join(filter(None, self[1:])) + ".jar"


def read_pinned_jars(version: str) -> list[PinnedJar]:
    """Return the jars pinned for Neo4j `version`, or raise `InputError` if there are none."""
    versions = sorted(path.stem for path in PINS_DIRECTORY.glob("*.txt"))
    if version not in versions:
        raise InputError(f"kgdb cannot run Neo4j {version}. Choose {' or '.join(versions)}.")
    lines = map(
        str.split, (PINS_DIRECTORY / f"{version}.txt").read_text(encoding="utf-8").splitlines()
    )
    return [PinnedJar(checksum, *coordinates.split(":")) for coordinates, checksum in lines]


def fetch_jars(version: str) -> list[Path]:
    """Return the class path of Neo4j `version`, after downloading missing or corrupt jars.

    Raises:
        InputError: `version` is not pinned.
        DatabaseError: A download failed, or has the wrong checksum.
    """
    jars = read_pinned_jars(version)
    directory = paths.get_cache_directory() / "neo4j" / version
    directory.mkdir(parents=True, exist_ok=True)

    def has_valid_checksum(jar: PinnedJar) -> bool:
        """Return whether `jar` is in `directory` and has its pinned SHA-256."""
        path = directory / jar.filename
        return path.is_file() and paths.compute_sha256(path) == jar.checksum

    with FileLock(directory / "lock"), ThreadPoolExecutor(DOWNLOAD_THREAD_COUNT) as pool:
        validity = pool.map(has_valid_checksum, jars)
        if missing_jars := [
            jar for jar, is_valid in zip(jars, validity, strict=True) if not is_valid
        ]:
            try:
                with progress.task(f"Downloading Neo4j {version}", len(missing_jars)) as task:
                    for future in as_completed(
                        pool.submit(_download_jar, jar, directory) for jar in missing_jars
                    ):
                        future.result()
                        task.advance()
            finally:
                pool.shutdown(cancel_futures=True)
    return [directory / jar.filename for jar in jars]


def _download_jar(jar: PinnedJar, directory: Path) -> None:
    """Fetch `jar` through Maven, verify its SHA-256, and move it into `directory`."""
    from jgo.maven import MavenContext

    # jgo does not write atomically, so a partial download must stay out of its cache.
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        # A jar in the user's local Maven repository is copied instead of downloaded.
        maven = MavenContext(
            repo_cache=Path(temporary_directory),
            local_repos=[MavenContext().repo_cache],
            timeout=30,
        )
        release = maven.project(jar.group, jar.artifact).at_version(jar.version)
        try:
            resolved_path = release.artifact(classifier=jar.classifier).resolve()
        except (OSError, RuntimeError) as error:
            raise DatabaseError(
                f"Neo4j's {jar.filename} could not be fetched from Maven Central into {directory} "
                f"({type(error).__name__}). Check the network and run the command again, or set "
                "NEO4J_URI to use a Neo4j of your own."
            ) from error
        copied_path = Path(shutil.copyfile(resolved_path, Path(temporary_directory, jar.filename)))
        if paths.compute_sha256(copied_path) != jar.checksum:
            remedy = (
                "Check your proxy"
                if resolved_path.is_relative_to(temporary_directory)
                else f"Delete {resolved_path}"
            )
            raise DatabaseError(
                f"Neo4j's {jar.filename} does not have its pinned SHA-256, so it was not used. "
                f"{remedy} and run the command again."
            )
        copied_path.replace(directory / jar.filename)
