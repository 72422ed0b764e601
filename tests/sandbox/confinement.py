"""Runs the `fakekfd` command as CI systems do: as an ordinary user, or under a container's seccomp filter.

subprocess.run([*fakekfd_command(), "run", ...], preexec_fn=like_docker)
python = require(unprivileged_python(), "a Python that an ordinary user can run")
subprocess.run([*fakekfd_command(python), "run", ...], preexec_fn=without_root, cwd="/")
"""

import ctypes
import errno
import functools
import os
import struct
import sys

from tests.sandbox.call_numbers import NUMBERS

NOBODY = 65534

_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 22, 38
_libc = ctypes.CDLL(None, use_errno=True)


def refusing(*names, error=errno.EPERM):
    """A `preexec_fn` that makes these system calls fail, for the child and all that it starts."""
    instruction = struct.Struct("HBBI").pack
    code = instruction(0x20, 0, 0, 0)  # load the call's number
    for name in names if NUMBERS else ():  # this module is imported on other CPUs too
        code += instruction(0x15, 0, 1, NUMBERS[name]) + instruction(0x06, 0, 0, 0x50000 | error)
    code += instruction(0x06, 0, 0, 0x7FFF0000)  # allow

    def install():
        buffer = ctypes.create_string_buffer(code)
        program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
        if _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or _libc.prctl(_PR_SET_SECCOMP, 2, program, 0, 0):
            raise OSError(ctypes.get_errno(), "cannot install a seccomp filter")

    return install


like_docker = refusing("unshare", "setns", "mount", "syslog", "mbind", "set_mempolicy", "get_mempolicy")


def without_root():
    """A `preexec_fn` that turns root into nobody, with no capabilities. Other users stay as they are."""
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)


@functools.cache
def unprivileged_python():
    """An interpreter that `without_root` can start, or None. This one may live in root's home."""
    import subprocess

    for python in (sys.executable, "/usr/bin/python3"):
        try:
            trial = [*fakekfd_command(python), "--version"]
            if subprocess.run(trial, preexec_fn=without_root, capture_output=True, cwd="/").returncode == 0:
                return python
        except OSError:
            continue
    return None


def fakekfd_command(python=sys.executable):
    """The words that start `fakekfd`."""
    if python == sys.executable:
        return [python, "-m", "fakekfd"]
    import tomli

    import fakekfd

    homes = [os.path.dirname(module.__path__[0]) for module in (fakekfd, tomli)]
    return [python, "-c", f"import sys; sys.path += {homes!r}; import fakekfd.__main__"]
