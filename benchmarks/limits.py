"""Trigger each error of docs/limits.md in a separate process with limited memory and CPU time.

python benchmarks/limits.py [NAME...]
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(ROOT := Path(__file__).parents[1]))

from tests.fuzzing import oversized


def run_python(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)


def main() -> None:
    names, failure_count = sys.argv[1:] or list(oversized.CASES), 0
    print(
        f"Each under a cap of {oversized.MEMORY_LIMIT_BYTES >> 20:,} MiB and "
        f"{oversized.CPU_LIMIT_SECONDS} s of CPU"
    )
    with TemporaryDirectory() as directory:
        # A child inherits its parent's peak RSS, so a separate process writes the files.
        write_call = f"oversized.write(oversized.Path({directory!r}), {names!r})"
        run_python("-c", f"from tests.fuzzing import oversized; {write_call}").check_returncode()
        for name in names:
            child = run_python("-m", oversized.__name__, directory, name)
            if child.returncode:
                failure_count += 1
                print(f"{name:29} MISSED: ended with {child.returncode}. {child.stderr[-300:]}")
                continue
            result, expected = json.loads(child.stdout), oversized.CASES[name][1]
            message = (result["refusal"] or "read").replace(f"{directory}/", "")
            failure_count += (has_failed := (expected or "read") not in message)
            print(
                f"{name:29} {result['seconds']:5.2f} s {result['peak'] >> 20:5} MiB  "
                f"{'MISSED: ' * has_failed}{message[:110]}",
                flush=True,
            )
    sys.exit(failure_count > 0)


if __name__ == "__main__":
    main()
