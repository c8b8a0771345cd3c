"""Running a benchmark's own code on release 0.2.0, which is unpacked from the git history."""

import io
import os
import subprocess
import sys
import tarfile
from functools import cache
from pathlib import Path

COMMIT = "6d29e2e"
ROOT = Path(__file__).parents[1]


@cache
def unpacked() -> Path:
    """Beside the environment's packages, so that its compiled kernels are kept."""
    folder = Path(sys.prefix) / f"release-{COMMIT}"
    if not folder.exists():
        content = subprocess.check_output(
            ["git", "archive", COMMIT, "occufrl", "solvers"], cwd=ROOT
        )
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            archive.extractall(folder, filter="data")
    return folder


def release_environment() -> dict[str, str]:
    """The variables with which a new process imports the release."""
    return os.environ | {"PYTHONPATH": f"{unpacked()}{os.pathsep}{unpacked() / 'solvers'}"}


def in_release(script: str, *arguments: str) -> str:
    """What the script prints when it imports the release."""
    command = [sys.executable, script, *arguments]
    return subprocess.check_output(command, env=release_environment(), text=True)
