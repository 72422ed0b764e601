"""What can be asked about an entry without opening it: stat, statfs, access, links and attributes."""

import errno
import os
import posix
from functools import cache, lru_cache
from typing import NamedTuple
from zlib import crc32

from fakekfd.errors import os_error
from fakekfd.live import Live
from fakekfd.tree.entries import DeviceNode, Directory, Entry, File, Link, group_id
from fakekfd.tree.paths import Place

KERNEL_FOLDERS = ("/sys/", "/proc/", "/dev/")
NAME_MAX = 255
XATTR = "xattr:"  # starts the keys of extended attributes in State.inodes; their values are in hex

_FIRST_INODE = 1 << 48  # far above the host's, as the device number is that of the host's /sys or /dev
_MAGIC = {"/sys": 0x62656572, "/proc": 0x9FA0, "/dev": 0x01021994}
_NOSUID, _NODEV, _NOEXEC, _RELATIME = 0x2, 0x4, 0x8, 0x1000
_NAMESPACES = ("user.", "trusted.", "security.", "system.posix_acl")


class Status(NamedTuple):
    inode: int
    device: int
    file_type: int
    mode: int
    links: int
    uid: int
    gid: int
    size: int
    node: int  # a device's number
    atime_ns: int
    mtime_ns: int
    ctime_ns: int

    @property
    def times(self) -> tuple[int, ...]:
        """Seconds and nanoseconds of each."""
        return (*divmod(self.atime_ns, 10**9), *divmod(self.mtime_ns, 10**9), *divmod(self.ctime_ns, 10**9))


class Filesystem(NamedTuple):
    magic: int
    flags: int


def existing(live: Live, place: Place) -> Entry:
    """The entry at a place on the machine. Raises what the kernel would if there is none."""
    if place.entry is None:
        if place.error == errno.ENOENT and (
            place.path.startswith(KERNEL_FOLDERS) or place.path in live.programs
        ):
            live.note_missed(place.path.rstrip("/"))
        raise os_error(place.error)
    return place.entry


@lru_cache(64)
def inode_number(path: str) -> int:
    name = os.fsencode(path)
    return _FIRST_INODE | (crc32(name[::-1]) & 0xFFFF) << 32 | crc32(name)


def status(live: Live, place: Place) -> Status:
    entry, path, time = existing(live, place), place.path, live.started_ns
    links, gid, size, node = 1, 0, 0, 0
    if isinstance(entry, File):
        size = entry.size
    elif isinstance(entry, Directory):
        links = 2 + entry.count_folders()
    elif isinstance(entry, DeviceNode):
        gid, node = group_id(entry.group), posix.makedev(entry.major, entry.minor)
    numbers = inode_number(path), _host_device(top_folder(path)), entry.file_type
    found = Status(*numbers, entry.mode, links, 0, gid, size, node, time, time, time)
    if changed := live.state.inodes.get(path):
        return found._replace(**{name: changed[name] for name in changed if name in Status._fields})
    return found


def mode_of(live: Live, place: Place) -> int:
    mode = existing(live, place).mode
    changed = live.state.inodes.get(place.path)
    return int(changed.get("mode", mode)) if changed else mode


def check_access(live: Live, place: Place, wanted: int) -> None:
    """access(2), for the profile's user, whoever runs the program."""
    if wanted & ~0o7:
        raise os_error(errno.EINVAL)
    mode = mode_of(live, place)
    if isinstance(entry := place.entry, DeviceNode):
        if wanted & (os.R_OK | os.W_OK) and entry.refusal in (errno.EACCES, errno.EPERM):
            raise os_error(entry.refusal)
        mode |= mode >> 3  # with no refusal, the user is in the device's group
    if wanted & os.X_OK and not mode & 0o111:
        raise os_error(errno.EACCES)
    if mode & wanted != wanted and not live.state.access.privileged:
        raise os_error(errno.EACCES)


def link_target(live: Live, place: Place) -> str:
    if not isinstance(entry := existing(live, place), Link):
        raise os_error(errno.EINVAL)
    return entry.target


def check_enterable(live: Live, place: Place) -> None:
    """chdir."""
    if not isinstance(existing(live, place), Directory):
        raise os_error(errno.ENOTDIR)
    check_access(live, place, os.X_OK)


def filesystem(live: Live, place: Place) -> Filesystem | None:
    """None for a stand-in command, which counts as lying on the host's root."""
    existing(live, place)
    top = top_folder(place.path)
    if top not in _MAGIC:
        return None
    return Filesystem(_MAGIC[top], _NOSUID | _RELATIME | (0 if top == "/dev" else _NODEV | _NOEXEC))


def xattr_names(live: Live, place: Place) -> list[str]:
    existing(live, place)
    changed = live.state.inodes.get(place.path, {})
    return [key.removeprefix(XATTR) for key in changed if key.startswith(XATTR) and changed[key] is not None]


def xattr(live: Live, place: Place, name: str) -> bytes:
    if name not in xattr_names(live, place):
        known = name.startswith(_NAMESPACES) and not place.path.startswith("/proc/")
        raise os_error(errno.ENODATA if known else errno.EOPNOTSUPP)
    return bytes.fromhex(live.state.inodes[place.path][XATTR + name])


def top_folder(path: str) -> str:
    return "/" + path.split("/", 2)[1]


@cache
def _host_device(top: str) -> int:
    """The host's number, so that no fake folder looks like a mount point."""
    return posix.stat(top if posix.access(top, os.F_OK) else "/").st_dev
