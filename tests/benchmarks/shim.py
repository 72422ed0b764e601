"""What the shim gains, with this checkout installed as a user would install it."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from tests.benchmarks.measuring import TOOLS, TOPOLOGY, Comparison, in_pairs, job, seconds_of
from tests.benchmarks.released import RELEASE, checkout_bin, released_bin

ROCMINFO = ["env", f"LD_LIBRARY_PATH={TOOLS}/rocm-6.3.3/lib", "rocminfo"]
SMI = [sys.executable, f"{TOOLS}/rocm-smi-7.0.2/bin/rocm-smi"]
FIND = ["find", "/usr"]


def comparisons() -> Iterator[Comparison]:
    ours = checkout_bin()
    subprocess.run([ours / "fakekfd", "run", "--check-shim"], check=True, stdout=subprocess.DEVNULL)
    for name, command, machine, gain in (
        ("rocminfo on ROCr 6.3.3", ROCMINFO, "mi300x-8", 3.5),
        ("rocminfo on ROCr 6.3.3", ROCMINFO, "mi300x-8-cpx", 5),
        ("rocm-smi 7.0.2", SMI, "mi300x-8-cpx", 5),
        ("`grep -r` over the topology", ["grep", "-r", "-c", ".", TOPOLOGY], "mi300x-8-cpx", 8),
    ):
        jobs = _on(ours, machine, command), _on(released_bin(), machine, command)
        yield _compared(f"{name}, `{machine}`", RELEASE, *jobs, rounds=5, target=1 / gain)
    jobs = _on(ours, "rx580", FIND), job(FIND)
    yield _compared("`find` over the host's /usr", "No sandbox", *jobs, rounds=9, target=2)
    jobs = _on(ours, "b550-3gpu", ["rocminfo"]), job([ours / "python", "-c", "pass"])
    yield _compared("Debian's rocminfo, `b550-3gpu`", "`python -c pass`", *jobs, rounds=41, target=15)
    start = [ours / "fakekfd", "run", "rx580", "--", "true"]
    jobs = job(["env", *start]), job(["env", "FAKEKFD_SANDBOX=noshim", *start])
    yield _compared("Start-up with the shim", "Without it", *jobs, rounds=41, target=1.1)


def _compared(work, baseline, ours, theirs, rounds, target):
    own, other, ratio = in_pairs(partial(seconds_of, ours), partial(seconds_of, theirs), rounds)
    return Comparison(work, baseline, own, other, "s", target, ratio)


def _on(directory, machine, command):
    return job([directory / "fakekfd", "run", machine, "--", *command])
