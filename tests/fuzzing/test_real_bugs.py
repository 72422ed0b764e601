"""`fakekfd fuzz` finds and shrinks real bugs in unmodified native programs."""

import os
import sys
from collections.abc import Callable
from typing import NamedTuple

import pytest

import fakekfd
from tests.conformance.rocm import debian_version

ROCMINFO = ("--allow-status", "1,8", "--", "rocminfo")
ROCM_SMI = ("--allow-status", "1,2", "--", sys.executable, "/usr/bin/rocm-smi")
ONE_GPU = ("--min-gpus", "1", "--max-gpus", "1")
PYAMDGPUINFO = ("--", sys.executable, "-c", "import pyamdgpuinfo; pyamdgpuinfo.detect_gpus()")


class Bug(NamedTuple):
    words: tuple[str, ...]
    said: str
    explained: Callable  # by this fact about the shrunk machine
    slow: bool = False


BUGS = {
    "ROCr aborts with over 1 TiB on a NUMA node": Bug(
        ("--max-gpus", "8", *ROCMINFO),
        "GetPhysicalSize() <= GetVirtualSize()",
        lambda machine: machine._state.numa[0].memory > 1 << 40,
        slow=True,
    ),
    "ROCr aborts as it drops a gfx906 or gfx908": Bug(
        (*ONE_GPU, "--card", "vega64,mi50,mi100", "--max-kernel", "5.12", *ROCMINFO),
        "bad_function_call",
        lambda machine: [gpu.gfx for gpu in machine.gpus] in (["gfx906"], ["gfx908"]),
    ),
    "rocm-smi needs a voltage label": Bug(
        ("--max-gpus", "1", "--min-kernel", "6.1", *ROCM_SMI),
        "Exception caught: rsmi_init",
        lambda machine: machine.gpus[0].gfx.startswith("gfx94"),
    ),
    "pyamdgpuinfo needs /dev/dri": Bug(PYAMDGPUINFO, "FileNotFoundError", lambda machine: not machine.gpus),
    "pyamdgpuinfo cannot open renderD192": Bug(
        ("--min-gpus", "9", "--max-gpus", "9", *PYAMDGPUINFO),
        "Can't initialize AMDGPU driver",
        lambda machine: machine.gpus[-1].render_minor == 192,
    ),
}


@pytest.mark.parametrize("name", BUGS)
def test_is_found_and_shrunk(name, fuzz, enumerators, program, require, monkeypatch):
    bug = BUGS[name]
    if bug.slow and not os.environ.get("FAKEKFD_SLOW"):
        pytest.skip("takes half a minute (set FAKEKFD_SLOW)")
    monkeypatch.setenv("PYTHONPATH", str(enumerators))
    if not name.startswith("pyamdgpuinfo"):
        package = "rocm-smi" if name.startswith("rocm-smi") else "rocminfo"
        program(package)
        require(debian_version(package) == (5, 2, 3), f"Debian 12's {package}, 5.2.3")
    (failure,) = fuzz("--seed", 1, "--timeout", 60, "--commands", "real", *bug.words)["failures"]
    print(f"\n{name}: machine {failure['machine']}\n{failure['profile']}")
    assert bug.said in "\n".join(failure["report"] + failure["stderr"])
    assert bug.explained(fakekfd.loads(failure["profile"]))
