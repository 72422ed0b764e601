"""The architecture's table, against the kernel's header."""

import re
from pathlib import Path

from fakekfd.sandbox.arch.x86_64 import X86_64


def test_call_numbers_are_the_kernels(require):
    headers = [
        *Path("/usr/include").glob("x86_64*/asm/unistd_64.h"),
        *Path("/usr/include").glob("asm/unistd_64.h"),
    ]
    text = require(headers, "the x86-64 kernel headers")[0].read_text()
    kernels = {name: int(number) for name, number in re.findall(r"__NR_(\w+) (\d+)", text)}
    kernels |= {"pread": kernels["pread64"], "pwrite": kernels["pwrite64"]}
    known = {name: number for name, number in X86_64.numbers.items() if number <= max(kernels.values())}
    assert known == {name: kernels[name] for name in known}
