"""Calls that change a filesystem. sysfs refuses most, and root's own changes last until the machine is off.

None of them reaches the host's /sys, /proc or /dev. Call these only for a place that `is_machines`.
"""

import errno
import os
import posix
import stat
import time
from typing import NoReturn

from fakekfd.errors import os_error
from fakekfd.live import Live
from fakekfd.tree.entries import Directory, File
from fakekfd.tree.paths import Place
from fakekfd.vfs.status import KERNEL_FOLDERS, XATTR, check_access, existing, top_folder, xattr_names

_XATTR_CREATE, _XATTR_REPLACE = 1, 2


def is_machines(place: Place) -> bool:
    """Whether its metadata is: a fake entry, or a folder of the kernel's that both sides have."""
    return place.fake or (place.entry is not None and f"{place.path}/".startswith(KERNEL_FOLDERS))


def name_is_machines(place: Place) -> bool:
    return is_machines(place) or os.path.dirname(place.path) == "/dev"


def create(live: Live, place: Place, kind: int = stat.S_IFDIR) -> NoReturn:
    """mkdir, mknod, symlink, and binding a socket."""
    _check_absent(live, place)
    if stat.S_IFMT(kind) in (0, stat.S_IFREG):
        raise os_error(errno.EACCES)
    _refuse(live)


def remove(live: Live, place: Place, wants_folder: bool) -> NoReturn:
    is_folder = _is_folder(live, place)
    if is_folder != wants_folder and live.state.access.privileged:
        raise os_error(errno.EISDIR if is_folder else errno.ENOTDIR)
    _refuse(live)


def move(live: Live, source: Place, target: Place, linking: bool) -> NoReturn:
    """rename and link, where either name is the machine's."""
    for place in (source, target):
        if place.error and (not place.parent_exists or (linking and place is source)):
            existing(live, place)
    if linking and name_is_machines(target):
        _check_absent(live, target)
    both_ours = name_is_machines(source) and name_is_machines(target)
    if not both_ours or top_folder(source.path) != top_folder(target.path):
        raise os_error(errno.EXDEV)
    _is_folder(live, source)
    _refuse(live)


def not_permitted(live: Live, place: Place) -> NoReturn:
    """chroot, mount and their kin."""
    existing(live, place)
    raise os_error(errno.EPERM)


def truncate(live: Live, place: Place) -> None:
    """sysfs lets root do it, and nothing changes."""
    entry = existing(live, place)
    if not isinstance(entry, File):
        raise os_error(errno.EISDIR if isinstance(entry, Directory) else errno.EINVAL)
    check_access(live, place, os.W_OK)


def chmod(live: Live, place: Place, mode: int) -> None:
    _set(live, place, errno.EPERM, mode=stat.S_IMODE(mode))


def chown(live: Live, place: Place, uid: int, gid: int) -> None:
    ids = {name: value & 0xFFFFFFFF for name, value in (("uid", uid), ("gid", gid))}
    _set(live, place, errno.EPERM, **{name: value for name, value in ids.items() if value != 0xFFFFFFFF})


def set_times(live: Live, place: Place, times: tuple[int | None, int | None] | None) -> None:
    """Of access and of change, in nanoseconds. None for one leaves it alone, and None for both means now."""
    given = zip(("atime_ns", "mtime_ns"), times or (time.time_ns(),) * 2, strict=True)
    fields = {name: value for name, value in given if value is not None}
    _set(live, place, errno.EPERM if times else errno.EACCES, **fields)


def set_xattr(live: Live, place: Place, name: str, value: bytes | None, flags: int = 0) -> None:
    """None removes it. sysfs stores only the namespaces that belong to root."""
    present, is_roots = name in xattr_names(live, place), name.startswith(("trusted.", "security."))
    if live.state.access.privileged:
        if not is_roots:
            raise os_error(errno.EOPNOTSUPP)
        if present and flags & _XATTR_CREATE:
            raise os_error(errno.EEXIST)
        if not present and (value is None or flags & _XATTR_REPLACE):
            raise os_error(errno.ENODATA)
    stored = None if value is None else value.hex()
    _set(live, place, errno.EPERM if is_roots else errno.EACCES, **{XATTR + name: stored})


def _set(live: Live, place: Place, refusal: int, /, **fields: object) -> None:
    """Root owns everything. A folder that the host has too would go on showing the host's values."""
    existing(live, place)
    if not (live.state.access.privileged and place.fake):
        raise os_error(refusal)
    live.change("set_inode", path=place.path, ctime_ns=time.time_ns(), **fields)


def _is_folder(live: Live, place: Place) -> bool:
    """Raises if there is nothing."""
    if place.fake or place.entry:
        return isinstance(existing(live, place), Directory)
    return stat.S_ISDIR(posix.lstat(place.path).st_mode)


def _check_absent(live: Live, place: Place) -> None:
    if place.entry or (not place.fake and posix.access(place.path, os.F_OK, follow_symlinks=False)):
        raise os_error(errno.EEXIST)
    if place.error and (not place.parent_exists or place.path.startswith("/proc/")):
        existing(live, place)


def _refuse(live: Live) -> NoReturn:
    """Root gets as far as learning that sysfs has no such operation."""
    raise os_error(errno.EPERM if live.state.access.privileged else errno.EACCES)
