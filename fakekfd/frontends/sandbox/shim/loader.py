"""Gets the shim into a new program, and its table into the shim.

glibc's loader is shown an /etc/ld.so.preload that nobody else sees, so the environment stays as it was.
"""

import errno
import os
from contextlib import suppress
from struct import Struct, error as StructError

from fakekfd.frontends.sandbox.call import Answer, Call, Run
from fakekfd.frontends.sandbox.calls.table import numbered
from fakekfd.frontends.sandbox.procfs import Unreadable
from fakekfd.frontends.sandbox.shim.availability import LIBRARY, PRELOAD_LIST
from fakekfd.frontends.sandbox.shim.cache import Cache
from fakekfd.hostos import anonymous_file
from fakekfd.linux.fs.entries import DeviceNode
from fakekfd.linux.fs.namei import ResolvedPath
from fakekfd.linux.vfs.files import OpenFile

_ASK_COUNTER = 1
_LOADERS_CALLS = numbered({"access": (0, False), "faccessat": (1, False), "openat": (1, True)})
_ELF_HEADER, _SEGMENT, _DYNAMIC_ENTRY = Struct("32xQ16xH"), Struct("I4x2Q8xQ16x"), Struct("2Q")
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _DT_NEEDED, _DT_STRTAB = 1, 2, 3, 1, 5
_MOST_REMEMBERED = 1000

_suited: dict[tuple[int, ...], bool] = {}  # by the identity of a program's file


class Shim:
    """Of one run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._cache = Cache(run.live, run.view)
        self._is_on = True
        run.backing_fds.adopt = self._adopt

    def stop(self) -> None:
        """For the rest of the run."""
        if self._is_on:
            self._is_on = False
            self._cache.close()

    def note(self, path: bytes, follow: bool, resolved: ResolvedPath) -> None:
        if self._is_on:
            self._cache.note(path, follow, resolved)

    def note_fstat(self, tid: int, descriptor: int) -> None:
        file = self._run.backing_fds.at(tid, descriptor) if self._is_on else None
        if file and isinstance(file.entry, DeviceNode) and not file.streams and file.path.startswith("/dev/"):
            with suppress(OSError):
                self._cache.note_device(file.resolved, os.stat(f"/proc/{tid}/fd/{descriptor}").st_ino)

    def suits(self, pid: int) -> bool:
        """Whether the program that this process has just begun can take the shim."""
        with suppress(OSError):
            found = os.stat(path := f"/proc/{pid}/exe")
            if (identity := (found.st_dev, found.st_ino, found.st_ctime_ns)) not in _suited:
                if len(_suited) > _MOST_REMEMBERED:
                    _suited.clear()
                _suited[identity] = _can_take_shim(path)
            return _suited[identity]
        return False

    def answer_loader(self, call: Call) -> bool:
        """Whether the call was the loader's, and has been answered."""
        if call.number not in _LOADERS_CALLS or not call.listener:
            return False
        position, opens = _LOADERS_CALLS[call.number]
        try:
            path = os.fsdecode(call.thread.memory.read_path(call.args[position]) or b"")
        except Unreadable:  # its handler will meet this too
            return False
        if path == PRELOAD_LIST and not opens:
            call.listener.reply(0)
            return True
        if path == PRELOAD_LIST:
            descriptor = anonymous_file("ld.so.preload")
            os.write(descriptor, os.fsencode(LIBRARY))
        elif path == LIBRARY and opens:  # the program's user may have no right to open it
            descriptor, call.thread.process.awaits_shim = os.open(LIBRARY, os.O_RDONLY), False
        else:
            return False
        try:
            return call.listener.reply_with_descriptor(descriptor, None, close_on_exec=True)
        finally:
            os.close(descriptor)

    def attach(self, call: Call) -> Answer:
        """The shim asks for the table, and then for the journal's counter."""
        journal = self._run.live.journal
        if not self._is_on or not call.listener:
            return -errno.EINVAL
        call.thread.process.has_shim = True
        source = journal.counter if journal and call.args[1] == _ASK_COUNTER else self._cache.table.descriptor
        if not call.listener.reply_with_descriptor(source, None, close_on_exec=True):
            return -errno.EMFILE
        call.listener = None
        return 0

    def _adopt(self, link: str, held: str) -> OpenFile | None:
        from fakekfd.frontends.sandbox.shim.adoption import adopt

        return adopt(self._run.live, self._cache.shapes, link, held)


def _can_take_shim(path: str) -> bool:
    """It must have glibc's loader. AddressSanitizer's library refuses to start unless it is loaded first."""
    with open(path, "rb", buffering=0) as file, suppress(StructError, KeyError, StopIteration):

        def read(offset: int, size: int) -> bytes:
            return os.pread(file.fileno(), min(size, 1 << 16), offset)

        start, count = _ELF_HEADER.unpack(read(0, _ELF_HEADER.size))
        segments = list(_SEGMENT.iter_unpack(read(start, count * _SEGMENT.size)))
        contents = {
            kind: read(at, size) for kind, at, _, size in segments if kind in (_PT_DYNAMIC, _PT_INTERP)
        }
        entries = list(_DYNAMIC_ENTRY.iter_unpack(contents[_PT_DYNAMIC]))
        address = dict(entries)[_DT_STRTAB]
        names = next(
            at + address - base
            for kind, at, base, size in segments
            if kind == _PT_LOAD and 0 <= address - base < size
        )
        needed = [read(names + value, 256).partition(b"\0")[0] for tag, value in entries if tag == _DT_NEEDED]
        return b"ld-linux-" in contents[_PT_INTERP] and not any(b"asan" in name for name in needed)
    return False
