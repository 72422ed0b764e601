"""Real programs on the largest machines, and large profiles, beside the first release."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import fakekfd
from tests.benchmarks.measuring import TOOLS, TOPOLOGY, Comparison, job, side_by_side
from tests.benchmarks.released import RELEASE, released_bin

OURS = Path(sys.executable).parent
GREP = ["grep", "-r", "-c", "."]
BUSY = "import multiprocessing as m; m.Pool(2).map(exec, ['for _ in range(10**7): pass'] * 4)"


def comparisons() -> Iterator[Comparison]:
    rocminfo = ["env", f"LD_LIBRARY_PATH={TOOLS}/rocm-6.3.3/lib", "rocminfo"]
    smi = [sys.executable, f"{TOOLS}/rocm-smi-7.0.2/bin/rocm-smi"]
    for name, command, machines in (
        ("rocminfo on ROCr 6.3.3", rocminfo, ("mi300x-8", "mi300x-8-cpx")),
        ("rocm-smi 7.0.2", smi, ("mi300x-8-cpx", "mi308x-8-cpx")),
        ("`grep -r` over the topology", [*GREP, TOPOLOGY], ("mi300x-8", "mi300x-8-cpx")),
    ):
        for machine in machines:
            yield _against_release(f"{name}, `{machine}`", partial(_on, machine, command), 1 / 5)
    busy = [sys.executable, "-c", BUSY]
    seconds = side_by_side(_on("b550-3gpu", busy, OURS), job(busy), 3)
    yield Comparison("A program that keeps two cores busy", "No sandbox", *seconds, "s", 1.5)
    yield _key_overrides()
    yield from _rendering()


def _on(machine, command, folder):
    return job([folder / "fakekfd", "run", machine, "--", *command])


def _against_release(work, job_in, target):
    """One run of each: the slowest takes over half a minute."""
    seconds = []
    for folder in (OURS, released_bin()):
        _on("rx580", ["true"], folder)()  # for its bytecode
        start = time.perf_counter()
        job_in(folder)()
        seconds.append(time.perf_counter() - start)
    return Comparison(work, RELEASE, *seconds, "s", target)


def _key_overrides():
    def reading(count):
        keys = [{"path": "nodes/1/properties", "key": f"key{each}", "value": 1} for each in range(count)]
        with fakekfd.load("rx580", overrides={"override": keys}).patch():
            assert Path(TOPOLOGY, "nodes/1/properties").read_text().endswith(f"key{count - 1} 1\n")

    seconds = side_by_side(partial(reading, 8000), partial(reading, 1000), 3)
    return Comparison("8,000 key overrides on one file", "1,000", *seconds, "s", 12)


def _rendering():
    def measured(folder):
        with tempfile.TemporaryDirectory(dir="/dev/shm" if _has_room("/dev/shm") else None) as scratch:
            profile = Path(scratch, "large.toml")
            cards = 'card = [{model = "mi300x", count = 80, partition = "cpx"}]'
            profile.write_text(f'format = 1\nkernel = "6.12"\n{cards}')
            start = time.perf_counter()
            command = [folder / "fakekfd", "render", profile, f"{scratch}/machine"]
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
                seconds, peak = _until_it_ends(process, start)
        return seconds, peak

    (our_time, our_peak), (their_time, their_peak) = measured(OURS), measured(released_bin())
    yield Comparison("Render 640 GPUs", RELEASE, our_time, their_time, "s", 1)
    yield Comparison("Render 640 GPUs (peak memory)", RELEASE, our_peak, their_peak, "MB", 1 / 10)


def _until_it_ends(process, start):
    """Its own VmHWM: a child's rusage starts from the size of this process."""
    peak = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = int((status.partition("VmHWM:")[2].split() or [peak])[0])
        time.sleep(0.1)
    assert process.returncode == 0
    return time.perf_counter() - start, peak * 1024 / 1e6


def _has_room(folder):
    return os.path.isdir(folder) and shutil.disk_usage(folder).free > 4 << 30
