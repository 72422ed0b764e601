"""What the table's rows are made of.

The null device's folder is the counterpart of KFD's: a class link leads to it, and it has a `dev` attribute
and a `subsystem` link.
"""

import ctypes
import io
import os
import select
import stat
import struct
import tempfile
from pathlib import Path
from types import SimpleNamespace


def site(kind, name):
    folder = f"/sys/devices/virtual/{kind}/{name}"
    return SimpleNamespace(
        kind=kind,
        name=name,
        folder=folder,
        file=f"{folder}/dev",
        link=f"/sys/class/{kind}/{name}",
        missing=f"{folder}/missing",
    )


HOST, FAKE = site("mem", "null"), site("kfd", "kfd")


def shape(status):
    kept = ("st_mode", "st_uid", "st_gid", "st_size", "st_rdev", "st_blksize", "st_blocks", "st_dev")
    times = (type(status.st_mtime), status[stat.ST_MTIME] == status.st_mtime_ns // 10**9)
    return type(status), times, [getattr(status, name) for name in kept]


def whole(at):
    return Path(at.file).read_bytes()


def descriptor(path, action, flags=os.O_RDONLY):
    number = os.open(path, flags)
    try:
        return action(number)
    finally:
        os.close(number)


def stream(path, action, *args, opens=lambda *args, **kwargs: open(*args, **kwargs), **kwargs):  # noqa: SIM115
    with opens(path, *args, **kwargs) as file:
        return action(file)


def raw(path, action):
    with io.FileIO(path) as file:
        return action(file)


def inside(folder, action):
    before = os.getcwd()
    os.chdir(folder)
    try:
        return action()
    finally:
        os.chdir(before)


def entry(folder, name):
    with os.scandir(folder) as entries:
        found = next(each for each in entries if os.fsdecode(each.name) == name)
    kinds = (found.is_file(), found.is_dir(), found.is_dir(follow_symlinks=False), found.is_symlink())
    return kinds, found.path, os.fspath(found), repr(found), isinstance(found, os.DirEntry)


def after_close(file):
    file.close()
    return file


def read_through_copy(number):
    copy = os.dup(number)
    try:
        return os.read(copy, 1) + os.read(number, 99)
    finally:
        os.close(copy)


def scattered(number):
    first, second = bytearray(1), bytearray(99)
    count = os.readv(number, [first, second])
    return bytes(first + second)[:count]


def polled(number, wanted=select.POLLIN | select.POLLPRI | select.POLLOUT):
    poller = select.poll()
    poller.register(number, wanted)
    return [events for _, events in poller.poll(0)]


def epolled(number, wanted=select.EPOLLIN | select.EPOLLPRI, between=lambda: None):
    """What two waits give."""
    with select.epoll() as poller:
        poller.register(number, wanted)
        first = poller.poll(0)
        between()
        return [[events for _, events in each] for each in (first, poller.poll(0))]


def selected(number):
    return [len(each) for each in select.select([number], [number], [number], 0)]


def into_pipe(copy):
    """What `copy`, given a pipe's end, puts into it."""
    reader, writer = os.pipe()
    with open(reader, "rb") as received:
        with open(writer, "wb"):
            copy(writer)
        return received.read()


def into_file(copy):
    with tempfile.TemporaryFile() as file:
        copy(file.fileno())
        return os.pread(file.fileno(), 99, 0)


def fdinfo(number, *keys):
    lines = Path(f"/proc/self/fdinfo/{number}").read_text().splitlines()
    fields = dict(line.split(":\t") for line in lines)
    return [fields[key] for key in keys]


def moved_to(target, number, action):
    os.dup2(number, target)
    try:
        return action(target)
    finally:
        os.close(target)


def closed(path):
    return descriptor(path, lambda number: number)


def in_a_fork(action):
    """The bytes that `action` returns in a child."""

    def fork(writer):
        if not (child := os.fork()):
            try:
                os.write(writer, action())
            finally:
                os._exit(0)
        os.waitpid(child, 0)

    return into_pipe(fork)


def native(name, *arguments):
    """A call of the C library, which Python's own functions never see."""
    encoded = [os.fsencode(each) if isinstance(each, str) else each for each in arguments]
    if (result := getattr(ctypes.CDLL(None, use_errno=True), name)(*encoded)) < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def openat2(folder, path, limits):
    def opens(number):
        how = struct.pack("3Q", os.O_RDONLY, 0, limits)
        os.close(native("syscall", 437, number, path, how, ctypes.c_size_t(len(how))))  # on every CPU

    return descriptor(folder, opens)
