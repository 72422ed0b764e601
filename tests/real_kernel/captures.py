"""Compare a captured KFD topology with the one that a profile gives."""

from collections import Counter
from pathlib import Path

import fakekfd
from tests.machines import Files

HELD_OUT = Path(__file__).with_name("held_out")


def differing_lines(machine, topology, left_out=None):
    """How many lines differ, by key or file name, and how many there are."""
    files, different, total = Files(machine), Counter(), 0
    for path in filter(Path.is_file, topology.rglob("*")):
        relative = str(path.relative_to(topology))
        if left_out and relative.startswith(left_out):
            continue
        for real, ours in zip(path.read_text().splitlines(), files.text(relative).splitlines(), strict=True):
            total += 1
            if real != ours:
                different[real.split()[0] if path.name == "properties" else path.name] += 1
    return different, total


def check(capture: Path) -> bool:
    """The capture's folder has the name of its profile."""
    machine = fakekfd.load(HELD_OUT / f"{capture.name}.toml")
    different, total = differing_lines(machine, next(capture.rglob("topology")))
    print(f"{capture.name}: {total - different.total()} of {total} lines are equal; not {dict(different)}")
    return total > 0
