"""Takes over a file that the shim has opened, at the first call on it that is held."""

import os
import stat

from fakekfd.frontends.sandbox.shim.table import DIRENT
from fakekfd.linux.fs.entries import Directory, File
from fakekfd.linux.fs.namei import ResolvedPath
from fakekfd.linux.live import Live
from fakekfd.linux.model.state import State
from fakekfd.linux.vfs.attributes import Attribute
from fakekfd.linux.vfs.files import OpenFile
from fakekfd.linux.vfs.host import read_small
from fakekfd.linux.vfs.readdir import Listed, OpenDirectory

_SOUGHT, _ADOPTED = 0o707, 0o666  # modes of the backing file: see calls.c


def adopt(live: Live, shapes: list[State], link: str, held: str) -> OpenFile | None:
    """`link` is the descriptor's path in /proc, and `held` the name that the shim gave its backing file."""
    *_, shape, mode, flags, path = held.removesuffix(" (deleted)").split(":", 7)
    try:
        has_sought = stat.S_IMODE(os.stat(link).st_mode) == _SOUGHT
        os.chmod(link, _ADOPTED)
        text = read_small(link)
        position = int(read_small(link.replace("/fd/", "/fdinfo/")).split()[1])
    except OSError:  # it has been closed
        return None
    resolved, file_mode = ResolvedPath(path), int(mode, 16)
    entry = live.tree.resolve(path).entry  # its card may have gone
    file: OpenFile
    if stat.S_ISDIR(file_mode):
        file = OpenDirectory(
            live, path, entry if isinstance(entry, Directory) else Directory(), int(flags, 16)
        )
        file.listed = _listed(text) if position else None
    else:
        entry = entry if isinstance(entry, File) else File(lambda: text, mode=stat.S_IMODE(file_mode))
        file = Attribute(live, path, entry, int(flags, 16))
        file._opened_in = shapes[min(int(shape, 16), len(shapes) - 1)]
        if position or has_sought:
            file._text, file._next_offset = text, -1 if has_sought else position
    resolved.entry, resolved.fake = file.entry, True
    file.position, file.resolved = position, resolved
    return file


def _listed(records: bytes) -> list[Listed]:
    listed, at = [], 0
    while at < len(records):
        inode, _, size, kind = DIRENT.unpack_from(records, at)
        listed.append(
            Listed(os.fsdecode(records[at + DIRENT.size : at + size].rstrip(b"\0")), inode, kind << 12)
        )
        at += size
    return listed
