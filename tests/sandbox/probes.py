"""Small tools for code that runs inside the sandbox. Quick to import."""

import ctypes
import errno

from tests.sandbox.call_numbers import NUMBERS

AT_FDCWD = -100
libc = ctypes.CDLL(None, use_errno=True)


def read(path):
    with open(path) as file:
        return file.read()


def failure(function, *args, **options):
    """The name of the errno that a call fails with, or None."""
    try:
        function(*args, **options)
    except OSError as error:
        return errno.errorcode[error.errno]
    return None


def present(**by_call):
    """The pairs whose call this CPU has."""
    return [(name, value) for name, value in by_call.items() if name in NUMBERS]


def syscall(name, *args):
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in args)
    result = libc.syscall(NUMBERS[name], *words)
    if result < 0:
        raise OSError(ctypes.get_errno(), "system call failed")
    return result
