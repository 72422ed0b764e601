"""The one path walk, with the kernel's rules for links and `..`, over a tree and the host around it."""

import errno
import os
from collections.abc import Callable
from functools import lru_cache

from fakekfd.linux.fs.entries import Directory, Entry, Link, Overlay

MAX_LINKS, _NAME_MAX = 40, 255
_MOST_REMEMBERED = 20_000


class ResolvedPath:
    """Where a path leads: to an entry, to an error or, with neither, to the host."""

    entry: Entry | None = None
    error = 0
    fake = False  # the machine alone answers for it; a directory that the host has too is not
    parent_exists = False  # with ENOENT: only the last name is missing
    diverted = False  # on the host, but not where the host's own walk would end
    links = 0  # how many were followed
    seen = ""  # in a container: the name under which the caller's kernel would find it
    packed_status: tuple[object, bytes] = (None, b"")  # for a front end to remember, with its State

    def __init__(self, path: str) -> None:
        self.path = path  # without links or `..`, as far as the walk went


class Host:
    """What a walk asks about the rest of the filesystem. This one ends it where the tree ends."""

    def has_directory(self, path: str) -> bool:
        return True

    def hides(self, path: str) -> bool:
        return False

    def moves(self, path: str) -> bool:
        """Whether the host knows it by another name."""
        return False

    def has_no_links(self, path: str) -> bool:
        """A quick look at a whole path. False if it cannot tell."""
        return False

    def link(self, path: str) -> tuple[str, bool] | None:
        """A link's target, and whether the host would go elsewhere. An OSError ends the walk on the host."""
        raise FileNotFoundError


_NO_HOST = Host()


class Tree:
    def __init__(self, root: Overlay) -> None:
        self.root = root
        self._directories: dict[str, Directory] = {"": root}  # by their paths without links
        self._places: dict[tuple[str, bool], ResolvedPath] = {}  # fake ones, reached without asking the host
        self._linked: dict[str, tuple[str, int]] = {}  # fake directories behind links: the path, and how many
        self._beyond: set[str] = set()  # directories of the host's that have nothing of the tree below them

    def resolve(
        self,
        path: str,
        follow: bool = True,
        host: Host = _NO_HOST,
        diverted: bool = False,
        visit: Callable[[str], None] | None = None,
    ) -> ResolvedPath:
        """Walk an absolute path. `diverted` says that it starts where the host's own walk would not.

        `visit` is told each directory that the walk is in, and may raise.
        """
        if (known := self._places.get((path, follow))) and not visit:
            return known
        above, _, name = path.rpartition("/")
        if above in self._beyond and name != ".." and not visit and host.has_no_links(path):
            return _on_host(path, diverted, 0)
        directories, links, asked_host = self._directories, 0, False
        here, directory, pending = path, None, []
        is_before_last = path.startswith("/sys/") and not visit
        if is_before_last:  # start from the nearest directory that is known
            if linked := self._linked.get(above):
                (here, links), pending, is_before_last = linked, [name], False
                directory = directories[here]
            while not directory:
                here, _, name = here.rpartition("/")
                pending.append(name)
                directory = directories.get(here)
        if directory and not isinstance(directory, Overlay):
            diverted = True
        else:
            here, directory, pending = "", self.root, path.split("/")[::-1]
        while pending:
            if visit:
                visit(here)
            name = pending.pop()
            if is_before_last and not pending:
                is_before_last = False
                if links and not asked_host and directory and not isinstance(directory, Overlay):
                    self._note_linked(above, here, links)
            if not name or name == ".":
                continue
            if name == "..":
                here = here.rpartition("/")[0]
                directory = directories.get(here)
                continue
            below = f"{here}/{name}"
            entry = (directories.get(below) or directory.child(name)) if directory else None
            if isinstance(entry, Directory):
                here, directory = below, directories.setdefault(below, entry)
                diverted = diverted or not _is_shared(here, directory, host)
                continue
            if isinstance(entry, Link) and (follow or pending):
                target, diverted = entry.target, True
            elif entry:
                if pending:
                    return failed(below, [], errno.ENOTDIR)
                return self._found(None if asked_host else (path, follow), below, entry, links)
            elif _hides(directory, here, name, host) if directory else host.hides(below):
                # sysfs and procfs just fail to find such a name.
                too_long = len(name) > _NAME_MAX and not below.startswith(("/sys/", "/proc/"))
                return failed(below, pending, errno.ENAMETOOLONG if too_long else errno.ENOENT)
            else:
                asked_host, diverted = True, diverted or host.moves(below)
                whole = "/".join([below, *reversed(pending)])
                if not (follow or pending) or (
                    directory and ".." not in pending and host.has_no_links(whole)
                ):
                    if pending and whole == path and not diverted and len(self._beyond) < _MOST_REMEMBERED:
                        self._beyond.add(above)
                    return _on_host(whole, diverted, links)
                try:
                    link = host.link(below)
                except OSError:
                    return _on_host(whole, diverted, links)
                if link is None:
                    here, directory = below, None
                    continue
                target, diverted = link[0], diverted or link[1]
            links += 1
            if links > MAX_LINKS:
                return failed(below, [], errno.ELOOP) if diverted else ResolvedPath(path)
            if target.startswith("/"):
                here, directory = "", self.root
            pending += reversed(target.split("/"))
        if directory and not _is_shared(here, directory, host):
            key = None if asked_host or isinstance(directory, Overlay) else (path, follow)
            return self._found(key, here, directory, links)
        # A final slash asks the host for a directory.
        resolved = _on_host(
            here + "/" * (not here or (not directory and path.endswith("/"))), diverted, links
        )
        resolved.entry = directory
        return resolved

    def _note_linked(self, name: str, path: str, links: int) -> None:
        if len(self._linked) > _MOST_REMEMBERED:
            self._linked = {}
        self._linked[name] = path, links

    def _found(self, key: tuple[str, bool] | None, path: str, entry: Entry, links: int) -> ResolvedPath:
        resolved = ResolvedPath(path)
        resolved.entry, resolved.fake, resolved.links = entry, True, links
        if key:
            if len(self._places) > _MOST_REMEMBERED:
                self._places = {}
            self._places[key] = resolved
        return resolved


def _is_shared(path: str, directory: Directory, host: Host) -> bool:
    return isinstance(directory, Overlay) and host.has_directory(path or "/")


def _hides(directory: Directory, path: str, name: str, host: Host) -> bool:
    return not (isinstance(directory, Overlay) and host.has_directory(path or "/")) or directory.hides(name)


def _on_host(path: str, diverted: bool, links: int) -> ResolvedPath:
    resolved = ResolvedPath(path)
    resolved.diverted, resolved.links = diverted, links
    return resolved


def failed(path: str, pending: list[str], error: int) -> ResolvedPath:
    resolved = ResolvedPath("/".join([path, *reversed(pending)]))
    resolved.error, resolved.fake, resolved.parent_exists = (
        error,
        True,
        error == errno.ENOENT and not any(pending),
    )
    return resolved


def names_in(directory: Directory, host_names: list[str] | None = None) -> list[str]:
    """A directory's names in the order that sysfs lists them. An overlay merges in the host's."""
    names = sorted(sorted(directory.children), key=kernfs_hash)
    if directory.order:
        first = [name for name in dict.fromkeys(directory.order) if name in directory.children]
        return [*dict.fromkeys([*first, *names])]
    if host_names and isinstance(directory, Overlay):
        return [*dict.fromkeys([*(name for name in host_names if not directory.hides(name)), *names])]
    return names


@lru_cache(maxsize=2048)
def kernfs_hash(name: str) -> int:
    """sysfs keeps a directory's entries sorted by this hash, which is why nodes/ lists as 7 5 3 1 8 6 ..."""
    value = 0
    for byte in os.fsencode(name):
        value = (value + (byte << 4) + (byte >> 4)) * 11 & 0xFFFFFFFFFFFFFFFF
    value = (value * 0x61C8864680B583EB & 0xFFFFFFFFFFFFFFFF) >> 32 & 0x7FFFFFFF
    return min(value + 2 if value < 2 else value, 0x7FFFFFFE)
