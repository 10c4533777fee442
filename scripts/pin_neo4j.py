"""Pin the jars of a Neo4j version: `python scripts/pin_neo4j.py 2026.08.1`. Needs Maven.

Maven resolves the list, because jgo's own resolution gives a different set of jars.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from kgdb.db.server.jars import PINS_DIRECTORY
from kgdb.utils.paths import compute_sha256

POM_TEMPLATE = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>kgdb</groupId><artifactId>pins</artifactId><version>0</version>
  <dependencies><dependency>
    <groupId>org.neo4j</groupId><artifactId>neo4j</artifactId><version>{version}</version>
  </dependency></dependencies>
</project>"""


def list_dependencies(version: str) -> str:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "pom.xml").write_text(POM_TEMPLATE.format(version=version), "utf-8")
        command = ["mvn", "--quiet", "--strict-checksums", "dependency:list", "-DoutputFile=list"]
        command += ["-DincludeScope=runtime", "-DoutputAbsoluteArtifactFilename=true"]
        subprocess.run(command, cwd=directory, check=True)
        return Path(directory, "list").read_text("utf-8")


def format_pin(line: str) -> str:
    """Convert Maven's `group:artifact:jar[:classifier]:version:scope:path -- module` to a pin."""
    group, artifact, _, *classifier, version, _, path = line.split(" -- ")[0].strip().split(":")
    return f"{':'.join([group, artifact, version, *classifier])} {compute_sha256(Path(path))}\n"


def main(version: str) -> None:
    pins = sorted(
        format_pin(line) for line in list_dependencies(version).splitlines() if ":jar:" in line
    )
    (PINS_DIRECTORY / f"{version}.txt").write_text("".join(pins))
    print(f"Pinned {len(pins)} jars of Neo4j {version}")


if __name__ == "__main__":
    main(*sys.argv[1:])
