"""Decides what goes into the shim's table, and how long it stays there.

A path is added when a program's call on it is held, with some of its neighbours. Most entries last while the
machine keeps its shape. Those in a Current directory last for one State, and nothing else is ever added.
"""

import os
from contextlib import suppress
from itertools import count
from stat import S_IFREG, S_IROTH
from typing import cast

from fakekfd.frontends.sandbox.arch import ARCH
from fakekfd.frontends.sandbox.shim import table
from fakekfd.frontends.sandbox.shim.table import DATA, FIRST, LINKS, Full, Table
from fakekfd.linux.fs.entries import (
    PAGE,
    Current,
    DeviceNode,
    Directory,
    Entry,
    File,
    Link,
    Numbered,
    Overlay,
)
from fakekfd.linux.fs.namei import ResolvedPath, names_in
from fakekfd.linux.live import Live
from fakekfd.linux.model.state import State
from fakekfd.linux.vfs.backing_fds import POLL_PROXY
from fakekfd.linux.vfs.host import RealHost
from fakekfd.linux.vfs.stat import KERNEL_DIRECTORIES, inode_number, status

_MOST_HOST_NAMES = 256  # of one directory, since the shim tries each in turn
_MOST_DEVICES = 1000
_MOST_NODES = 500_000
_MOST_FLEETING = 10_000
_FEW = 16  # a directory with more entries gets no texts in advance
_MOST_LINKS = 8
_FILES = {File}

_generations = count(int.from_bytes(os.urandom(3), "little") + 1)


class _Node:
    first = 0  # the offset of its newest child
    slot = 0  # for a Current directory, that of the node which leads to it
    inode = misses = 0
    has_data = False
    has_filled_children = False

    def __init__(
        self, offset: int, parent: "_Node | None", path: str, entry: Entry | None, epoch: int
    ) -> None:
        self.offset, self.parent, self.path, self.entry, self.epoch = offset, parent, path, entry, epoch
        self.children: dict[str, _Node] = {}


class Cache:
    def __init__(self, live: Live, host: RealHost) -> None:
        self.table = Table(os.stat(POLL_PROXY).st_dev if os.path.exists(POLL_PROXY) else 0)
        self.shapes: list[State] = []  # a State for each shape that the machine has had
        self._live, self._host = live, host
        self._epoch = 0
        self._counter = b""
        self._basis: tuple[object, ...] = ()
        self._nodes = 0
        self._fleeting: dict[bytes, int] = {}  # paths in Current directories, with their last epoch
        self._root: _Node
        self._devices: _Node
        live.listeners.append(self._changed)
        self._catch_up()
        self._changed()

    def close(self) -> None:
        self._live.listeners.remove(self._changed)
        self.table.close()

    def note(self, path: bytes, follow: bool, resolved: ResolvedPath) -> None:
        """A call on this path has been held."""
        self._catch_up()
        if resolved.error or (not resolved.path.startswith("/sys/") and resolved.fake):
            return
        if self._fleeting.get(path, self._epoch) != self._epoch:  # it may be asked for once in each State
            self._fleeting[path] = self._epoch
            return
        walked = os.fsdecode(path) if resolved.fake and path.startswith(b"/") else resolved.path
        try:
            if self._nodes > _MOST_NODES:
                raise Full
            if walked and (node := self._walk(walked, follow)) and self._holds_fakes:
                self._complete(node)
                if node.epoch and len(self._fleeting) < _MOST_FLEETING:
                    self._fleeting[path] = self._epoch
            self.table.publish()
        except Full:
            self._start_again()

    def note_device(self, resolved: ResolvedPath, backing_inode: int) -> None:
        """fstat of an open device has been held. libdrm compares each of its devices with every other so."""
        packed, devices = ARCH.pack_stat(status(self._live, resolved), PAGE), self._devices
        if self._holds_fakes and devices.misses < _MOST_DEVICES:
            with suppress(Full):
                fields = (0, devices.offset, devices.first, 0, self.table.add_data(packed), 0, 0, 0, 0, 0)
                devices.first = self.table.add_node(backing_inode.to_bytes(8, "little"), *fields)
                devices.misses += 1
                self.table.store(devices.offset + FIRST, devices.first)

    def _catch_up(self) -> None:
        if (journal := self._live.journal) and os.pread(journal.counter, 8, 0) != self._counter:
            self._counter = self._live.exclusively(lambda: os.pread(journal.counter, 8, 0))
            self.table.set_seen(self._counter)

    def _changed(self) -> None:
        live = self._live
        root, state = live.tree.root, live.state
        self._epoch += 1
        self.table.store(table.EPOCH, self._epoch)
        self._holds_fakes = not (live.needs_every_call or state.timeline or state.inodes)
        # The death of another process that uses a GPU changes the State, and nothing announces it.
        self._holds_current = all(pid == os.getpid() for pid in state.owner_pids)
        if not self.shapes or self.shapes[-1].shape != state.shape:
            self.shapes.append(state)
        if (basis := (root, self._holds_fakes, state.access)) != self._basis:
            self._basis = basis
            self._start_again()

    def _start_again(self) -> None:
        self.table.empty()
        root = self._basis[0]
        assert isinstance(root, Overlay)
        sysfs = ResolvedPath("/sys/")
        sysfs.entry = Link("")
        self.table.set_status(ARCH.pack_stat(status(self._live, sysfs), PAGE))
        self._root = _Node(self.table.add_node(b"", *[0] * 9, table.OVERLAY), None, "", root, 0)
        self._devices = _Node(self.table.add_node(b"", *[0] * 10), None, "", None, 0)
        self._nodes = 0
        self.table.store(table.DEVICES, self._devices.offset)
        self.table.store(table.ROOT, self._root.offset)
        self.table.store(table.SHAPE, len(self.shapes) - 1)
        self.table.store(table.GENERATION, next(_generations))

    def _walk(self, path: str, follow: bool) -> _Node | None:
        """Adds what is on the way. Returns the fake entry at the end, if the table may have it."""
        node, pending, links = self._root, path.split("/")[::-1], 0
        while pending:
            if (name := pending.pop()) == "..":
                node = node.parent or node
            elif name and name != ".":
                child = node.children.get(name)
                if child is None or (child.epoch and child.epoch != self._epoch):
                    child = self._add(node, name, child)
                if child is None or child.entry is None:
                    return None
                if not (isinstance(child.entry, Link) and (follow or pending)):
                    node = child
                elif child.entry.target.startswith("/") or (links := links + 1) > _MOST_LINKS:
                    return None
                else:
                    pending += reversed(child.entry.target.split("/"))
        return None if isinstance(node.entry, Overlay) else node

    def _add(self, parent: _Node, name: str, expired: _Node | None) -> _Node | None:
        if not isinstance(parent.entry, Directory):
            return None
        entry = parent.entry.child(name)
        if not self._may_hold(parent, f"{parent.path}/{name}", entry):
            return None
        sibling, epoch = parent.first, self._epoch if isinstance(entry, Current) else parent.epoch
        node = self._append(parent, name, entry, epoch)
        if expired:
            node.slot, parent.first = expired.slot, sibling
            self.table.link(node.slot + DATA, node.offset)
        elif epoch != parent.epoch:
            fields = (0, parent.offset, sibling, 0, node.offset, 0, 0, 0, 0, table.CURRENT)
            node.slot = parent.first = self.table.add_node(os.fsencode(name), *fields)
        self.table.link(parent.offset + FIRST, parent.first)
        return node

    def _may_hold(self, parent: _Node, path: str, entry: Entry | None) -> bool:
        if path.startswith("/sys/") and not isinstance(entry, Overlay):
            is_plain = isinstance(entry, Directory | File | Link)
            return is_plain and self._holds_fakes and (self._holds_current or not isinstance(entry, Current))
        if isinstance(entry, Overlay):
            is_kernels = f"{path}/".startswith(KERNEL_DIRECTORIES) and not f"{path}/".startswith("/sys/")
            return not is_kernels and self._host.has_directory(path)
        name = path.rpartition("/")[2]
        is_hosts = entry is None and isinstance(parent.entry, Overlay) and not parent.entry.hides(name)
        return is_hosts and len(parent.children) < _MOST_HOST_NAMES and len(os.fsencode(name)) < 256

    def _append(self, parent: _Node, name: str, entry: Entry | None, epoch: int, text: bool = False) -> _Node:
        path, kind, data, size, links = f"{parent.path}/{name}", table.HOST, 0, 0, 1
        if isinstance(entry, File):
            kind, size = table.REGULAR, entry.size
            data = self.table.add_data(_lasting_text(entry)) if text else 0
        elif isinstance(entry, Link):
            kind, data = table.LINK, self.table.add_data(os.fsencode(entry.target))
        elif entry:
            kind, links = table.OVERLAY if isinstance(entry, Overlay) else table.DIRECTORY, 0
        mode = entry.file_type | entry.mode if entry else 0
        inode = inode_number(path)
        fields = (inode, parent.offset, parent.first, 0, data, epoch, size, links, mode, kind)
        parent.first = self.table.add_node(os.fsencode(name), *fields)
        node = parent.children[name] = _Node(parent.first, parent, path, entry, epoch)
        node.has_data, node.inode = bool(data), inode
        self._nodes += 1
        return node

    def _complete(self, node: _Node) -> None:
        """Adds its text or listing. Programs read small directories whole, and numbered ones in a row."""
        self._add_text(node)
        directory = node if isinstance(node.entry, Directory) else node.parent
        if directory is None or isinstance(directory.entry, Overlay):
            return
        directory.misses += 1
        if directory is node or (directory.misses > 1 and not directory.epoch):
            self._fill(directory)
        above = directory.parent
        if above and not above.epoch and len(above.children) > 1 and _is_in_a_row(above, directory.path):
            self._fill_below(above)

    def _add_text(self, node: _Node) -> None:
        if isinstance(node.entry, File) and not node.has_data:
            node.has_data = True
            self.table.link(node.offset + DATA, self.table.add_data(_lasting_text(node.entry)))

    def _fill(self, node: _Node) -> None:
        directory = node.entry
        if node.has_data or not isinstance(directory, Directory):
            return
        node.has_data, children = True, directory.children
        is_small = len(children) <= _FEW
        for name, entry in () if node.epoch else children.items():
            if name in node.children:
                if is_small:
                    self._add_text(node.children[name])
            elif type(entry) is Directory and _is_in_a_row(node, name) and _has_only_files(entry):
                self._append_whole(node, name, entry)
            elif not isinstance(entry, Current | Overlay | DeviceNode):
                self._append(node, name, entry, 0, is_small)
        listed = (
            (name, inode_number(f"{node.path}/{name}"), children[name].file_type)
            for name in names_in(directory)
        )
        listing = table.records(node.inode, node.parent.inode if node.parent else 0, listed)
        self.table.link(node.offset + FIRST, node.first)
        self.table.link(node.offset + DATA, self.table.add_data(listing))
        self.table.link(node.offset + LINKS, 2 + directory.count_directories())

    def _fill_below(self, node: _Node) -> None:
        if not node.has_filled_children:
            node.has_filled_children = True
            self._fill(node)
            for child in node.children.values():
                if not child.epoch and not isinstance(child.entry, Overlay):
                    self._fill(child)

    def _append_whole(self, parent: _Node, name: str, directory: Directory) -> None:
        """Most of a large machine is such directories, so Python keeps nothing of them.

        A call that is still held there adds its path again, in front.
        """
        files = cast("dict[str, File]", directory.children)
        listed = [
            (each, S_IFREG | (file := files[each]).mode, file.size, _lasting_text(file))
            for each in (names_in(directory) if len(files) > 1 else files)
        ]
        path = os.fsencode(f"{parent.path}/{name}")
        parent.first = self.table.add_directory(path, parent.offset, parent.inode, parent.first, listed)
        directory.forget()


def _is_in_a_row(parent: _Node, name: str) -> bool:
    entry = parent.entry
    is_row = isinstance(entry, Numbered) or (type(entry) is Directory and len(entry.children) <= _FEW)
    return is_row and name[-1].isdecimal()


def _has_only_files(directory: Directory) -> bool:
    children = directory.children
    return len(children) <= _FEW and _FILES.issuperset(map(type, children.values()))


def _lasting_text(file: File) -> bytes:
    """A subclass of File may follow the clock. An empty text could not show that it has been read."""
    if type(file) is not File or file.effect or not file.mode & S_IROTH:
        return b""
    try:
        text = file.read()
    except OSError:
        return b""
    return text if len(text) < table.LONGEST_DATA else b""
