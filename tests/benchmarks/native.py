"""What a native test costs."""

import compileall
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import fakekfd
from tests.benchmarks.measuring import Comparison, side_by_side

FAKEKFD = str(Path(sys.executable).with_name("fakekfd"))
TESTS = 40
SUITE = f"""
import pathlib, pytest

@pytest.mark.kfd("{{machine}}")
@pytest.mark.parametrize("number", range({TESTS}))
def test_count(kfd, number):
    ids = pathlib.Path("/sys/class/kfd/kfd/topology/nodes").glob("*/gpu_id")
    assert sum(path.read_text() != "0\\n" for path in ids) == len(kfd.gpus)
"""


def comparisons() -> Iterator[Comparison]:
    compileall.compile_dir(fakekfd.__path__[0], quiet=1)
    for machine in ("rx6600-dual", "mi300x-8"):
        yield _native_test(machine)


def _native_test(machine: str) -> Comparison:
    """Both figures include a share of pytest's start-up."""
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_suite.py").write_text(SUITE.format(machine=machine))

        def suite(native: bool) -> None:
            run([sys.executable, "-m", "pytest", "-o", f"kfd_native={native}"], cwd=folder)

        def plain_and_run() -> None:
            suite(False)
            for _ in range(TESTS):
                run([FAKEKFD, "run", machine, "--", "true"])

        ours, theirs = (1000 * each / TESTS for each in side_by_side(partial(suite, True), plain_and_run, 3))
    work = f"A native test that counts the GPUs of `{machine}`"
    return Comparison(work, "the same test, plain, and one `fakekfd run -- true`", ours, theirs, "ms", 1)
