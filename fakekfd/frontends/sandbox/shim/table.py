"""The shared memory that the shim reads. shim.h has its layout."""

import mmap
import os
from collections.abc import Iterable
from functools import lru_cache
from stat import S_IFDIR, S_IFREG
from struct import Struct

from fakekfd.hostos import anonymous_file
from fakekfd.linux.fs.entries import Directory
from fakekfd.linux.vfs.stat import inode_of_bytes

HOST, OVERLAY, DIRECTORY, REGULAR, LINK, CURRENT = range(1, 7)
TABLE_BYTES, LONGEST_DATA = 1 << 27, 1 << 20
GENERATION, EPOCH, ROOT, SHAPE, SEEN = range(0, 20, 4)  # offsets in the header
DEVICES = 48
FIRST, DATA, LINKS = 16, 20, 32  # offsets in a node
DIRENT = Struct("=QqHB")  # struct linux_dirent64, up to its name

_HEADER_BYTES = 1 << 16
_BACKING, _BACKING_AT, _STATUS_AT = Struct("2Q"), 32, 56
# inode, parent, next, first, data, epoch, size, links, mode, kind, the name's length
_NODE, _LENGTH = Struct("Q7IH2B"), Struct("I")
_DOTS = Struct("Q16sQ16s")
_DOT, _DOT_DOT = (DIRENT.pack(0, len(name), 24, S_IFDIR >> 12)[8:] + name for name in (b".", b".."))
_DIRECTORY_MODE = S_IFDIR | Directory.mode
_PADDING = [bytes(-length % 8) for length in range(8)]
_NO_JOURNAL = b"\xff" * 8

PlainFile = tuple[str, int, int, bytes]  # name, mode, size and text, which is empty if it cannot be cached


class Full(Exception):
    """The table must be emptied."""


class Table:
    """Nodes and data are only appended. Each becomes visible when a word that leads to it is published."""

    def __init__(self, proxy_device: int) -> None:
        self.descriptor = anonymous_file("fakekfd-table")
        os.ftruncate(self.descriptor, TABLE_BYTES + 2 * LONGEST_DATA)
        self._memory = mmap.mmap(self.descriptor, TABLE_BYTES)
        self._words = memoryview(self._memory).cast("I")
        _BACKING.pack_into(self._memory, _BACKING_AT, os.fstat(self.descriptor).st_dev, proxy_device)
        self.set_seen(_NO_JOURNAL)
        self._written = _HEADER_BYTES
        self._pending = bytearray()
        self._links: list[tuple[int, int]] = []

    def link(self, offset: int, value: int) -> None:
        """Sets a node's word at the next `publish`."""
        self._links.append((offset >> 2, value))

    def publish(self) -> None:
        """What was appended is written first, by a system call, which also orders the two on Arm."""
        if self._pending:
            self._written += os.pwrite(self.descriptor, self._pending, self._written)
            self._pending.clear()
        for index, value in self._links:
            self._words[index] = value
        self._links.clear()

    def store(self, offset: int, value: int) -> None:
        """Sets a word of the header."""
        self.link(offset, value)
        self.publish()

    def set_seen(self, counter: bytes) -> None:
        self._words.cast("B")[SEEN : SEEN + 8] = counter

    def set_status(self, status: bytes) -> None:
        self._memory[_STATUS_AT : _STATUS_AT + len(status)] = status

    def add_node(self, name: bytes, *fields: int) -> int:
        """`fields` are those of struct node, up to its kind."""
        return self._append(_NODE.pack(*fields, len(name)) + name)

    def add_directory(
        self, path: bytes, parent: int, parent_inode: int, sibling: int, files: Iterable[PlainFile]
    ) -> int:
        """With its files, their texts and its listing. One loop, as a large machine has tens of thousands."""
        name, inode = path.rpartition(b"/")[2], inode_of_bytes(path)
        name_part = name + _PADDING[len(name) & 7]
        offset = self._written + len(self._pending)
        end, first, position = offset + _NODE.size + len(name_part), 0, 2
        body, listing = b"", _DOTS.pack(inode, _DOT, parent_inode, _DOT_DOT)
        for each, mode, size, text in files:
            encoded, length, padded, record_size, record_end = _spelled(each)
            number, data = inode_of_bytes(b"/".join((path, encoded))), end + _NODE.size + len(padded)
            node = _NODE.pack(
                number, offset, first, 0, data if text else 0, 0, size, 1, mode, REGULAR, length
            )
            body += node + padded + _LENGTH.pack(len(text)) + text + _PADDING[len(text) + 4 & 7]
            first, end, position = end, data + (len(text) + 11 & ~7), position + 1
            listing += DIRENT.pack(number, position, record_size, S_IFREG >> 12) + record_end
        node = _NODE.pack(inode, parent, sibling, first, end, 0, 0, 2, _DIRECTORY_MODE, DIRECTORY, len(name))
        return self._append(b"".join((node, name_part, body, _LENGTH.pack(len(listing)), listing)))

    def add_data(self, data: bytes) -> int:
        return self._append(_LENGTH.pack(len(data)) + data) if 0 < len(data) < LONGEST_DATA else 0

    def empty(self) -> None:
        """The shim is off until a new generation is stored."""
        self._pending, self._links = bytearray(), []
        self.store(GENERATION, 0)
        self.store(ROOT, 0)
        if self._written > _HEADER_BYTES:
            self._memory.madvise(mmap.MADV_REMOVE, _HEADER_BYTES, TABLE_BYTES - _HEADER_BYTES)
        self._written = _HEADER_BYTES

    def close(self) -> None:
        self.empty()
        self._words.release()
        self._memory.close()
        os.close(self.descriptor)

    def _append(self, record: bytes) -> int:
        pending, size = self._pending, len(record)
        if (offset := self._written + len(pending)) + size > TABLE_BYTES:
            raise Full
        pending += record + _PADDING[size & 7]
        return offset


def records(inode: int, parent_inode: int, entries: Iterable[tuple[str, int, int]]) -> bytes:
    """A directory's listing, of entries with a name, an inode and a file type."""
    parts = [_DOTS.pack(inode, _DOT, parent_inode, _DOT_DOT)]
    for position, (name, number, kind) in enumerate(entries, 3):
        _, _, _, size, end = _spelled(name)
        parts.append(DIRENT.pack(number, position, size, kind >> 12) + end)
    return b"".join(parts)


@lru_cache(1024)
def _spelled(name: str) -> tuple[bytes, int, bytes, int, bytes]:
    """Its bytes and their number, the end of its node, and the size and end of its record in a listing."""
    encoded = os.fsencode(name)
    length, size = len(encoded), DIRENT.size + len(encoded) + 8 & ~7
    return encoded, length, encoded + _PADDING[length & 7], size, encoded.ljust(size - DIRENT.size, b"\0")
