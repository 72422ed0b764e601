"""The kinds of entry in a tree. Directories and file contents are made only when asked for."""

from __future__ import annotations

import stat
from collections.abc import Callable, Mapping
from functools import cache

from fakekfd.linux.model.state import Change, State

PAGE = 4096
_USUAL_GROUPS = {"video": 44, "render": 109}

Store = Callable[[str], Change | None]  # turns what was written into a change, or raises OSError
Now = Callable[[], State]


class File:
    """A regular file. `read` raises OSError where the kernel's read would fail."""

    __slots__ = ("_content", "effect", "mode", "produce", "size", "write")
    file_type = stat.S_IFREG

    def __init__(
        self,
        produce: Callable[[], bytes],
        *,
        mode: int = 0o444,
        size: int = PAGE,
        write: Store | None = None,
        effect: Change | None = None,
    ) -> None:
        self.produce = produce
        self._content: bytes | None = None
        self.mode = mode
        self.size = size  # what stat reports, whatever the content
        self.write = write
        self.effect = effect  # what reading it does to the machine

    def read(self) -> bytes:
        """A File belongs to one State, so the content is made once."""
        if self._content is None:
            self._content = self.produce()
        return self._content


class Ticking(File):
    """A file that follows the machine's clock."""

    __slots__ = ()

    def read(self) -> bytes:
        return self.produce()


class Link:
    __slots__ = ("target",)
    file_type, mode = stat.S_IFLNK, 0o777

    def __init__(self, target: str) -> None:
        self.target = target  # relative, as in sysfs


class DeviceNode:
    """A character device, owned by root."""

    __slots__ = ("group", "kind", "major", "minor", "mode", "refusal")
    file_type = stat.S_IFCHR

    def __init__(self, kind: str, major: int, minor: int, *, mode: int, group: str, refusal: int = 0) -> None:
        self.kind = kind  # such as kfd, card, render or kmsg
        self.major = major
        self.minor = minor
        self.mode = mode
        self.group = group
        self.refusal = refusal  # the errno that open gives; of these access(2) sees EACCES and EPERM


class Directory:
    """A directory. In what its `parts` return, text and bytes are read-only files and None is no entry.

    A lookup calls the parts in turn until one has the name, so those that paths pass through go first.
    """

    __slots__ = ("_all", "_built", "_made", "_parts", "order")
    file_type, mode = stat.S_IFDIR, 0o755

    def __init__(self, *parts: Callable[[], Children], order: tuple[str, ...] = ()) -> None:
        self._parts = parts
        self._built: dict[int, Children] = {}
        self._made: dict[str, Entry] = {}
        self._all: dict[str, Entry] | None = None
        self.order = order  # names that a listing gives first

    def child(self, name: str) -> Entry | None:
        if entry := self._made.get(name):
            return entry
        for number in range(len(self._parts)):
            if (raw := self._part(number).get(name)) is not None:
                return self._made.setdefault(name, constant(raw) if isinstance(raw, (str, bytes)) else raw)
        return None

    @property
    def children(self) -> dict[str, Entry]:
        if self._all is None:
            self._all = self._gather()
        return self._all

    def count_directories(self) -> int:
        return sum(isinstance(child, Directory) for child in self.children.values())

    def forget(self) -> None:
        """Free what has been made. It is made again when it is asked for."""
        self._built, self._made, self._all = {}, {}, None

    def _gather(self) -> dict[str, Entry]:
        made, found = self._made, {}
        for number in range(len(self._parts)):
            for name, raw in self._part(number).items():
                if raw is not None:
                    found[name] = made.setdefault(
                        name, constant(raw) if isinstance(raw, (str, bytes)) else raw
                    )
        return found

    def _part(self, number: int) -> Children:
        if number not in self._built:
            self._built[number] = self._parts[number]()
        return self._built[number]


class Numbered(Directory):
    """Subdirectories 0, 1, 2 and so on. Reaching one does not make the others."""

    __slots__ = ("_count", "_subdirectory")

    def __init__(self, count: Callable[[], int], subdirectory: Callable[[int], Directory]) -> None:
        super().__init__()
        self._count, self._subdirectory = count, subdirectory

    def child(self, name: str) -> Entry | None:
        if name not in self._made:
            if not (
                name.isdecimal() and len(name) < 9 and name == str(int(name)) and int(name) < self._count()
            ):
                return None
            self._made[name] = self._subdirectory(int(name))
        return self._made[name]

    def count_directories(self) -> int:
        return self._count()

    def _gather(self) -> dict[str, Entry]:
        made, names = self._made, map(str, range(self._count()))
        return {
            name: made.get(name) or made.setdefault(name, self._subdirectory(number))
            for number, name in enumerate(names)
        }


class Current(Directory):
    """A directory that shows activity, and so is made again for each State.

    Every other directory lasts until the machine's shape changes, and must show nothing but that shape.
    """

    __slots__ = ("_build", "_latest", "_now")

    def __init__(self, now: Now, build: Callable[[State], Directory]) -> None:
        self._now, self._build, self.order = now, build, ()
        self._latest: tuple[State, Directory] | None = None

    def child(self, name: str) -> Entry | None:
        return self._directory().child(name)

    @property
    def children(self) -> dict[str, Entry]:
        return self._directory().children

    def forget(self) -> None:
        self._latest = None

    def _directory(self) -> Directory:
        state, latest = self._now(), self._latest
        if latest is None or latest[0] is not state:
            latest = self._latest = state, self._build(state)
        return latest[1]


class Overlay(Directory):
    """A directory that the host has too. The host's entries show, except those that `hides` claims."""

    __slots__ = ("hides",)

    def __init__(self, build: Callable[[], Children], hides: Callable[[str], bool] = lambda _: False) -> None:
        super().__init__(build)
        self.hides = hides


Entry = File | Directory | Link | DeviceNode
Children = Mapping[str, Entry | str | bytes | None]


@cache
def group_id(name: str) -> int:
    """The host's number for a device's group, so that `ls` can name it."""
    import grp

    try:
        return grp.getgrnam(name).gr_gid
    except KeyError:
        return _USUAL_GROUPS.get(name, 0)


def constant(content: str | bytes, *, mode: int = 0o444, size: int = PAGE) -> File:
    data = content.encode() if isinstance(content, str) else content
    return File(lambda: data, mode=mode, size=size)


def directory(children: Children) -> Directory:
    return Directory(lambda: children)


def claiming(build: Callable[[], Children], *names: str, starts: tuple[str, ...] = ()) -> Overlay:
    """`names`, and names that begin with `starts`, are the fake machine's even where it has none."""
    return Overlay(build, lambda name: name in names or name.startswith(starts))


def link(source_directory: str, target: str) -> Link:
    """A link in `source_directory` to `target`, both absolute, spelled as sysfs spells it."""
    source, parts = source_directory.split("/"), target.split("/")
    shared = 0
    while shared < min(len(source), len(parts) - 1) and source[shared] == parts[shared]:
        shared += 1
    return Link("/".join([".."] * (len(source) - shared) + parts[shared:]))
