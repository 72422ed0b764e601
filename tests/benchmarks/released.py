"""The first release, installed from the repository's history, as a baseline."""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

RELEASE = "398c9ff"
_REPOSITORY = Path(__file__).parents[2]


def released_bin() -> Path:
    """The folder of its `fakekfd` and `python`."""
    return Path(_installed().name, "bin")


@cache
def _installed() -> tempfile.TemporaryDirectory:
    folder = tempfile.TemporaryDirectory(prefix="fakekfd-released-")
    archive = f"{folder.name}/source.tar"
    for command in (
        [sys.executable, "-m", "venv", folder.name],
        ["git", "-C", _REPOSITORY, "archive", "--prefix=source/", "--output", archive, RELEASE],
        [f"{folder.name}/bin/pip", "install", "--quiet", archive],
    ):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return folder
