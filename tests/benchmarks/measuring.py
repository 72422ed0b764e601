"""Two ways of doing one job, measured in turn in one run."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

TOOLS = Path(os.environ.get("FAKEKFD_TOOLS") or Path(__file__).parents[2] / ".tools")
TOPOLOGY = "/sys/devices/virtual/kfd/kfd/topology"


class Comparison(NamedTuple):
    work: str
    baseline: str
    ours: float
    theirs: float
    unit: str
    target: float  # the largest ours/theirs that is allowed


def job(command: list) -> Callable[[], object]:
    """Its output goes to a pipe: grep stops at the first match when it writes to /dev/null."""
    return lambda: subprocess.run(command, check=True, capture_output=True)


def side_by_side(
    ours: Callable[[], object], theirs: Callable[[], object], rounds: int
) -> tuple[float, float]:
    """The median seconds of each. Taking turns spreads the noise evenly; the first turn warms up."""
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(rounds + 1):
        for job, taken in zip((ours, theirs), times, strict=True):
            start = time.perf_counter()
            job()
            taken.append(time.perf_counter() - start)
    return statistics.median(times[0][1:]), statistics.median(times[1][1:])
