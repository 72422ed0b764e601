"""Which descriptors stand for the machine's files. Each is a real one, so numbers never collide."""

import errno
import fcntl
import os
import posix
import select
import sys
import threading
from collections import Counter
from functools import partial

from fakekfd.errors import os_error
from fakekfd.frontends.patch.journal_watcher import Following
from fakekfd.hostos import active_patcher, anonymous_file
from fakekfd.linux.live import Live
from fakekfd.linux.vfs import locks, seals
from fakekfd.linux.vfs.backing_fds import (
    BEYOND_POLL_PROXY,
    POLL_PROXY,
    ReadinessPipe,
    is_unread,
    needs_poll_proxy,
)
from fakekfd.linux.vfs.files import OpenFile

# pyfakefs's `fs` numbers its own descriptors from 3, whatever the process has open.
_ABOVE_PYFAKEFS = 200

real_fcntl = partial(fcntl.fcntl)  # pyfakefs would replace the bare function


class _LivePipe(ReadinessPipe):
    """Keeps up with the changes of every thread and process."""

    def __init__(self, file: OpenFile) -> None:
        self._lock = threading.RLock()
        self._following: Following | None = None
        self._closed = False
        super().__init__(file, posix.pipe())
        file.live.listeners.append(self.update)

    def update(self) -> None:
        with self._lock:
            if not self._closed:
                super().update()
                if not (self._following or self.file.readiness() & select.POLLIN):
                    self._following = Following(self.file.live)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.file.live.listeners.remove(self.update)
        if self._following:
            self._following.close()
        super().close()


_table: dict[int, tuple[OpenFile, int]] = {}  # with the backing fd's inode
_counts: Counter[OpenFile] = Counter()
_pipes: dict[OpenFile, _LivePipe] = {}
_poll_proxies: set[int] = set()


def create(file: OpenFile) -> int:
    if file.streams:
        descriptor = _pipe_for(file)
    elif sys.platform == "linux":
        descriptor = anonymous_file("fakekfd", sealable=True)
        seals.prepare_backing(file, descriptor)
    else:
        descriptor = anonymous_file("fakekfd")
        file.init_backing(descriptor)
    if active_patcher():
        low, descriptor = descriptor, real_fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _ABOVE_PYFAKEFS)
        posix.close(low)
    return attach(descriptor, file)


def attach(descriptor: int, file: OpenFile) -> int:
    _counts[file] += 1
    forget(descriptor, closing=False)
    _table[descriptor] = (file, posix.fstat(descriptor).st_ino)
    return descriptor


def find(descriptor: object) -> OpenFile | None:
    if not isinstance(descriptor, int) or (known := _table.get(descriptor)) is None:
        return None
    # Native code may have closed it, and the number may since have gone to a file of the host.
    try:
        if posix.fstat(descriptor).st_ino == known[1]:
            return known[0]
    except OSError:
        pass
    forget(descriptor)
    return None


def number_of(given: object) -> object:
    return given.fileno() if hasattr(given, "fileno") else given


def make_pollable(given: object) -> None:
    """Put a backing fd at the descriptor that polls as its file would."""
    descriptor = number_of(given)
    if not (isinstance(descriptor, int) and (file := find(descriptor)) and file.pollable):
        return
    if file.streams or descriptor in _poll_proxies:
        file.live.state  # noqa: B018 (catches up with other processes' changes)
        return
    if needs_poll_proxy(file) and not posix.access(POLL_PROXY, os.R_OK):
        file.live.note_missed(f"poll of {file.path}, which needs the host's /sys")
        raise os_error(errno.ENOSYS)
    backing_fd = posix.open(POLL_PROXY, os.O_RDONLY) if needs_poll_proxy(file) else _pipe_for(file)
    posix.dup2(backing_fd, descriptor, posix.get_inheritable(descriptor))
    posix.close(backing_fd)
    attach(descriptor, file)
    if needs_poll_proxy(file):
        posix.lseek(descriptor, BEYOND_POLL_PROXY, os.SEEK_SET)
        _poll_proxies.add(descriptor)
        refresh(file)


def refresh(file: OpenFile) -> None:
    """After a call that may have changed what poll reports."""
    if pipe := _pipes.get(file):
        pipe.update()
    for descriptor in list(_poll_proxies):
        if find(descriptor) is file and not is_unread(file):
            posix.pread(descriptor, 1, 0)


def forget(descriptor: int, closing: bool = True) -> None:
    _poll_proxies.discard(descriptor)
    if known := _table.pop(descriptor, None):
        file = known[0]
        _counts[file] -= 1
        if closing:
            locks.release_records(posix.getpid(), file)
        if not _counts[file]:
            del _counts[file]
            if pipe := _pipes.pop(file, None):
                pipe.close()
            locks.release(file)
            file.release()


def close(descriptor: int) -> None:
    forget(descriptor)
    posix.close(descriptor)


def forget_all(live: Live) -> None:
    """The descriptors stay open: closing them is up to the code that opened them."""
    for descriptor, (file, _) in list(_table.items()):
        if file.live is live:
            forget(descriptor)


def _pipe_for(file: OpenFile) -> int:
    if file not in _pipes:
        _pipes[file] = _LivePipe(file)
    return posix.dup(_pipes[file].reader)
