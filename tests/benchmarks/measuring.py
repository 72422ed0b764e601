"""Two ways of doing one job, measured in turn in one run."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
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
    paired_ratio: float | None = None  # see `in_pairs`


def job(command: list) -> Callable[[], object]:
    """Its output goes to a pipe: grep stops at the first match when it writes to /dev/null."""
    return lambda: subprocess.run(command, check=True, capture_output=True)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_pairs(
    ours: Callable[[], float], theirs: Callable[[], float], rounds: int
) -> tuple[float, float, float]:
    """The median figure of each, and the median ratio within a round, which a host's changing speed spares.

    They take turns at going first, and a first round warms up.
    """
    pairs = [(ours(), theirs()) if turn % 2 else (theirs(), ours())[::-1] for turn in range(rounds + 1)][1:]
    own, other = (statistics.median(figures) for figures in zip(*pairs, strict=True))
    return own, other, statistics.median(first / second for first, second in pairs)


def side_by_side(
    ours: Callable[[], object], theirs: Callable[[], object], rounds: int
) -> tuple[float, float]:
    """The median seconds of each."""
    return in_pairs(partial(seconds_of, ours), partial(seconds_of, theirs), rounds)[:2]
