"""Calls on a descriptor."""

import fcntl
import mmap
import os
import select
import termios

from tests.file_calls.steps import (
    closed,
    descriptor,
    epolled,
    fdinfo,
    in_a_fork,
    into_file,
    into_pipe,
    moved_to,
    native,
    openat2,
    polled,
    read_through_copy,
    scattered,
    selected,
    shape,
    whole,
)

DESCRIPTOR_CALLS = {
    "fstat": lambda at: descriptor(
        at.file, lambda fd: (shape(os.fstat(fd)), os.stat(fd) == os.stat(at.file))
    ),
    "read in pieces": lambda at: (
        descriptor(at.file, lambda fd: os.read(fd, 1) + os.read(fd, 99)) == whole(at)
    ),
    "read at the end": lambda at: descriptor(at.file, lambda fd: os.read(fd, 99) and os.read(fd, 99)),
    "read a negative size": lambda at: descriptor(at.file, lambda fd: os.read(fd, -1)),
    "pread": lambda at: descriptor(
        at.file, lambda fd: (os.pread(fd, 99, 1) == whole(at)[1:], os.lseek(fd, 0, 1))
    ),
    "readv": lambda at: descriptor(at.file, scattered) == whole(at),
    "dup shares the position": lambda at: descriptor(at.file, read_through_copy) == whole(at),
    "lseek": lambda at: descriptor(at.file, lambda fd: [os.lseek(fd, 2, whence) for whence in range(5)]),
    "lseek before the start": lambda at: descriptor(at.file, lambda fd: os.lseek(fd, -1, os.SEEK_SET)),
    "write what is open to read": lambda at: descriptor(at.file, lambda fd: os.write(fd, b"")),
    "flags": lambda at: descriptor(
        at.file,
        lambda fd: (fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_NONBLOCK), os.get_inheritable(fd)),
        os.O_NONBLOCK,
    ),
    "ioctl": lambda at: descriptor(at.file, lambda fd: fcntl.ioctl(fd, termios.TIOCGWINSZ, bytes(8))),
    "read a folder": lambda at: descriptor(at.folder, lambda fd: os.read(fd, 1)),
    "O_DIRECTORY": lambda at: os.open(at.file, os.O_DIRECTORY),
    "O_NOFOLLOW": lambda at: os.open(at.link, os.O_NOFOLLOW),
    "O_PATH": lambda at: descriptor(at.link, lambda fd: shape(os.fstat(fd)), os.O_PATH | os.O_NOFOLLOW),
    "read O_PATH": lambda at: descriptor(at.file, lambda fd: os.read(fd, 1), os.O_PATH),
    "read nothing": lambda at: descriptor(at.file, lambda fd: (os.read(fd, 0), os.lseek(fd, 0, 1))),
    "read after a seek": lambda at: (
        descriptor(at.file, lambda fd: os.lseek(fd, 2, 0) and os.read(fd, 99)) == whole(at)[2:]
    ),
    "read past the end": lambda at: descriptor(at.file, lambda fd: os.lseek(fd, 5000, 0) and os.read(fd, 9)),
    "read what is closed": lambda at: os.read(closed(at.file), 1),
    "close twice": lambda at: os.close(closed(at.file)),
    "pread before the start": lambda at: descriptor(at.file, lambda fd: os.pread(fd, 1, -1)),
    "preadv": lambda at: (
        descriptor(at.file, lambda fd: os.preadv(fd, [bytearray(1), bytearray(99)], 1)) == len(whole(at)) - 1
    ),
    "pwrite what is open to read": lambda at: descriptor(at.file, lambda fd: os.pwrite(fd, b"", 0)),
    "ftruncate what is open to read": lambda at: descriptor(at.file, lambda fd: os.ftruncate(fd, 0)),
    "dup2 shares the position": lambda at: (
        descriptor(at.file, lambda fd: moved_to(300, fd, lambda copy: os.read(copy, 1)) + os.read(fd, 99))
        == whole(at)
    ),
    "a fork reads the same text": lambda at: (
        descriptor(at.file, lambda fd: in_a_fork(lambda: os.read(fd, 99))) == whole(at)
    ),
    "a fork shares the position": lambda at: descriptor(
        at.file, lambda fd: in_a_fork(lambda: os.read(fd, 1)) and os.lseek(fd, 0, 1)
    ),
    "lseek a hole past the end": lambda at: descriptor(at.file, lambda fd: os.lseek(fd, 4096, os.SEEK_HOLE)),
    "lseek from nowhere": lambda at: descriptor(at.file, lambda fd: os.lseek(fd, 0, 9)),
    "all the flags": lambda at: descriptor(at.file, lambda fd: fcntl.fcntl(fd, fcntl.F_GETFL), os.O_NOCTTY),
    "a folder's flags": lambda at: descriptor(
        at.link, lambda fd: fcntl.fcntl(fd, fcntl.F_GETFL), os.O_DIRECTORY
    ),
    "set_blocking": lambda at: descriptor(
        at.file, lambda fd: (os.set_blocking(fd, False), os.get_blocking(fd))
    ),
    "set_inheritable": lambda at: descriptor(
        at.file, lambda fd: (os.set_inheritable(fd, True), os.get_inheritable(fd))
    ),
    "FIONREAD": lambda at: descriptor(at.file, lambda fd: fcntl.ioctl(fd, termios.FIONREAD, bytes(4))),
    "KFD's ioctl on an attribute": lambda at: descriptor(
        at.file, lambda fd: fcntl.ioctl(fd, 0x80084B01, bytes(8))
    ),
    "isatty": lambda at: descriptor(at.file, os.isatty),
    "fsync": lambda at: descriptor(at.file, lambda fd: (os.fsync(fd), os.fdatasync(fd))),
    "fsync a folder": lambda at: descriptor(at.folder, os.fsync),
    "fadvise": lambda at: descriptor(
        at.file, lambda fd: os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_SEQUENTIAL)
    ),
    "flock": lambda at: descriptor(at.file, lambda fd: fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)),
    "two locks on one file": lambda at: descriptor(
        at.file,
        lambda first: descriptor(
            at.file, lambda second: [fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB) for fd in (first, second)]
        ),
    ),
    "the lowest number": lambda at: closed(at.file) == closed("/dev/null"),
    "fstatvfs": lambda at: descriptor(at.file, lambda fd: os.fstatvfs(fd)[:8]),
    "fdinfo": lambda at: descriptor(at.file, lambda fd: os.read(fd, 2) and fdinfo(fd, "pos", "flags")),
    "fdinfo's inode": lambda at: descriptor(
        at.file, lambda fd: fdinfo(fd, "ino") == [str(os.fstat(fd).st_ino)]
    ),
    "list a descriptor twice": lambda at: descriptor(
        at.folder, lambda fd: os.listdir(fd) == os.listdir(fd) != []
    ),
    "list a file's descriptor": lambda at: descriptor(at.file, os.listdir),
    "chdir to a file's descriptor": lambda at: descriptor(at.file, os.fchdir),
    "O_PATH as dir_fd": lambda at: descriptor(
        at.link, lambda fd: shape(os.stat("dev", dir_fd=fd)), os.O_PATH
    ),
    "lseek O_PATH": lambda at: descriptor(at.file, lambda fd: os.lseek(fd, 0, 0), os.O_PATH),
    "O_DIRECT": lambda at: os.open(at.file, os.O_DIRECT),
    "the first poll": lambda at: descriptor(at.file, polled),
    "poll after a read": lambda at: descriptor(at.file, lambda fd: os.read(fd, 99) and polled(fd)),
    "poll, read, poll": lambda at: descriptor(
        at.file, lambda fd: (polled(fd), os.read(fd, 99) == whole(at), polled(fd))
    ),
    "poll for news only": lambda at: descriptor(
        at.file, lambda fd: os.read(fd, 99) and polled(fd, select.POLLPRI)
    ),
    "poll a folder": lambda at: descriptor(at.folder, polled),
    "poll O_PATH": lambda at: descriptor(at.file, polled, os.O_PATH),
    "fstat after a poll": lambda at: descriptor(
        at.file, lambda fd: polled(fd) and os.fstat(fd) == os.stat(at.file)
    ),
    "select": lambda at: descriptor(at.file, lambda fd: (selected(fd), os.read(fd, 9) and selected(fd))),
    "epoll": lambda at: descriptor(at.file, lambda fd: epolled(fd, between=lambda: os.read(fd, 99))),
    "epoll on edges": lambda at: descriptor(at.file, lambda fd: epolled(fd, select.EPOLLIN | select.EPOLLET)),
    "epoll a folder": lambda at: descriptor(at.folder, epolled),
    "mmap": lambda at: descriptor(at.file, lambda fd: mmap.mmap(fd, 4, prot=mmap.PROT_READ)),
    "mmap privately": lambda at: descriptor(at.file, lambda fd: mmap.mmap(fd, 4, mmap.MAP_PRIVATE)),
    "mmap to write": lambda at: descriptor(at.file, lambda fd: mmap.mmap(fd, 4)),
    "sendfile to a pipe": lambda at: (
        descriptor(
            at.file, lambda fd: into_pipe(lambda out: os.sendfile(out, fd, None, 99)) + os.read(fd, 99)
        )
        == whole(at)
    ),
    "sendfile from an offset": lambda at: descriptor(
        at.file,
        lambda fd: (into_file(lambda out: os.sendfile(out, fd, 1, 99)) == whole(at)[1:], os.lseek(fd, 0, 1)),
    ),
    "splice": lambda at: (
        descriptor(at.file, lambda fd: into_pipe(lambda out: os.splice(fd, out, 2)) + os.read(fd, 99))
        == whole(at)
    ),
    "splice without a pipe": lambda at: descriptor(
        at.file, lambda fd: into_file(lambda out: os.splice(fd, out, 9))
    ),
    "copy_file_range": lambda at: descriptor(
        at.file, lambda fd: into_file(lambda out: os.copy_file_range(fd, out, 9))
    ),
}
if not hasattr(os, "copy_file_range"):  # conda's Pythons are built without it
    del DESCRIPTOR_CALLS["copy_file_range"]

_NO_XDEV, _NO_SYMLINKS, _BENEATH, _IN_ROOT = 1, 4, 8, 16

NATIVE_CALLS = {
    "access in C": lambda at: native("access", at.file, os.R_OK),
    "openat2 within a mount": lambda at: openat2("/sys", at.file.removeprefix("/sys/"), _NO_XDEV),
    "openat2 across a mount": lambda at: openat2("/", at.file[1:], _NO_XDEV),
    "openat2 beneath": lambda at: openat2(at.folder, "dev", _BENEATH),
    "openat2 out from beneath": lambda at: openat2(at.folder, f"../{at.name}/dev", _BENEATH),
    "openat2 out by a link": lambda at: openat2(at.folder, "subsystem", _BENEATH),
    "openat2 without links": lambda at: openat2("/", f"{at.link}/dev", _NO_SYMLINKS),
    "openat2 in a root": lambda at: openat2(at.folder, "/../dev", _IN_ROOT),
}
