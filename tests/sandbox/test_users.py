"""Programs whose memory Linux keeps from the supervisor. They must never be shown the host."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import fakekfd
from tests.sandbox import confinement
from tests.sandbox.harness import PATIENCE, TOPOLOGY, needs_sandbox

pytestmark = [needs_sandbox, pytest.mark.usefixtures("root")]
GPU_ID = f"{TOPOLOGY}/nodes/1/gpu_id"


def run(fakekfd_words, *command, **options):
    words = [*fakekfd_words, "run", "rx580", "--", *command]
    return subprocess.run(words, capture_output=True, text=True, cwd="/", timeout=PATIENCE, **options)


@pytest.fixture
def like_dockers_root(program):
    without_ptrace = [program("setpriv"), "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"]
    return [*without_ptrace, *confinement.fakekfd_command()]


def test_root_without_the_ptrace_capability_can_drop_to_a_user(like_dockers_root):
    drop = f"setpriv --reuid={confinement.NOBODY} --regid={confinement.NOBODY} --clear-groups"
    script = f"{drop} sh -c 'ls /dev/kfd; uname -r; cat {GPU_ID}'; cat {GPU_ID}"
    result, machine = run(like_dockers_root, "sh", "-c", script), fakekfd.load("rx580")
    gpu_id = str(machine.gpus[0].gpu_id)
    assert (result.stderr, result.stdout.split()) == ("", ["/dev/kfd", machine.kernel, gpu_id, gpu_id])


def test_a_user_runs_a_program_that_it_may_not_read(require, program):
    python = require(confinement.unprivileged_python(), "a Python that an ordinary user can run")
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users
        cat = Path(shutil.copy(program("cat"), folder))
        for path in (cat, cat.parent):
            path.chmod(0o711)
        result = run(confinement.fakekfd_command(python), cat, GPU_ID, preexec_fn=confinement.without_root)
    assert (result.stderr, result.stdout) == ("", f"{fakekfd.load('rx580').gpus[0].gpu_id}\n")
