"""Runs a test's own code, or a shell's, on a fake machine, and watches processes from outside."""

import inspect
import os
import platform
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import fakekfd
from tests.sandbox.call_numbers import CPUS

TOPOLOGY = "/sys/class/kfd/kfd/topology"
REAL_TOPOLOGY = "/sys/devices/virtual/kfd/kfd/topology"
CARD = "/sys/bus/pci/devices/0000:0e:00.0"  # of b550-3gpu
SLOWDOWN = int(os.environ.get("FAKEKFD_SLOWDOWN", 1))  # of an emulated host
PATIENCE = 40 * SLOWDOWN  # seconds; only a failing test waits that long

_PROJECT = str(Path(__file__).parents[2])

needs_sandbox = pytest.mark.skipif(
    sys.platform != "linux" or platform.machine() not in CPUS, reason="needs Linux on x86-64 or aarch64"
)


def python_running(function, *args):
    """The command that calls a function in a new Python. It may use its module's imports and constants."""
    source = textwrap.dedent(inspect.getsource(function))
    source = source[source.index("def ") :]
    lines = [f"import sys; sys.path.append({_PROJECT!r})"]
    for name in sorted(_names(function.__code__) & function.__globals__.keys()):
        value = function.__globals__[name]
        if not name.isidentifier():  # pytest's rewritten asserts use it; the source does not
            continue
        if inspect.ismodule(value):
            lines.append(f"import {value.__name__} as {name}")
        elif isinstance(value, str | bytes | int):
            lines.append(f"{name} = {value!r}")
        else:
            lines.append(f"from tests.sandbox.probes import {name}")
    # Compiled under its own file name and line, so that a failure's traceback shows the line.
    padded = (
        "\n" * (function.__code__.co_firstlineno - 1 + inspect.getsource(function).startswith("@")) + source
    )
    lines.append(f"exec(compile({padded!r}, {function.__code__.co_filename!r}, 'exec'))")
    return [sys.executable, "-S", "-c", "\n".join([*lines, f"{function.__name__}(*{args!r})"])]


def inside(profile="b550-3gpu", **options):
    """Makes a test whose body runs on the machine. It may take `folder`, a scratch folder's path."""

    def decorate(function):
        def test(tmp_path):
            args = [str(tmp_path)] * function.__code__.co_argcount
            output(fakekfd.load(profile, **options), python_running(function, *args))

        return test

    return decorate


def output(machine, command, **options):
    """What a command prints; text is a shell's command. It must succeed and print no error."""
    options |= {"capture_output": True, "text": True, "timeout": PATIENCE}
    result = machine.run(command, shell=isinstance(command, str), **options)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


def talking_to(command, **options):
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1, **options
    )


def process_status(pid):
    """The fields of /proc/PID/status; none once the process is dead, whether or not it was reaped."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return {}
    fields = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return {} if fields["State"][0] in "ZX" else fields


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def _names(code):
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if inspect.iscode(each)))


def scratch_of(pid):
    """The folder that a program's supervisor has locked."""
    held = Path(f"/proc/{process_status(pid)['TracerPid']}/fd")
    [folder] = [
        path for path in map(Path.resolve, held.iterdir()) if path.name.startswith("fakekfd-sandbox-")
    ]
    return folder
