"""What can be asked about an entry without opening it: stat, statfs, access, links and attributes."""

import errno
import os
import posix
from functools import cache
from typing import NamedTuple
from zlib import crc32

from fakekfd.errors import os_error
from fakekfd.linux.fs.entries import DeviceNode, Directory, Entry, File, Link, group_id
from fakekfd.linux.fs.namei import ResolvedPath
from fakekfd.linux.live import Live

KERNEL_DIRECTORIES = ("/sys/", "/proc/", "/dev/")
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


def existing(live: Live, resolved: ResolvedPath) -> Entry:
    """The entry at a path of the machine. Raises what the kernel would if there is none."""
    if resolved.entry is None:
        if resolved.error == errno.ENOENT and (
            resolved.path.startswith(KERNEL_DIRECTORIES) or resolved.path in live.programs
        ):
            live.note_missed(resolved.path.rstrip("/"))
        raise os_error(resolved.error)
    return resolved.entry


def inode_number(path: str) -> int:
    return inode_of_bytes(os.fsencode(path))


def inode_of_bytes(path: bytes) -> int:
    return _FIRST_INODE | (crc32(path[::-1]) & 0xFFFF) << 32 | crc32(path)


def status(live: Live, resolved: ResolvedPath) -> Status:
    entry, path, time = existing(live, resolved), resolved.path, live.started_ns
    links, gid, size, node = 1, 0, 0, 0
    if isinstance(entry, File):
        size = entry.size
    elif isinstance(entry, Directory):
        links = 2 + entry.count_directories()
    elif isinstance(entry, DeviceNode):
        gid, node = group_id(entry.group), posix.makedev(entry.major, entry.minor)
    numbers = inode_number(path), _host_device(top_directory(path)), entry.file_type
    found = Status(*numbers, entry.mode, links, 0, gid, size, node, time, time, time)
    if changed := live.state.inodes.get(path):
        return found._replace(**{name: changed[name] for name in changed if name in Status._fields})
    return found


def mode_of(live: Live, resolved: ResolvedPath) -> int:
    mode = existing(live, resolved).mode
    changed = live.state.inodes.get(resolved.path)
    return int(changed.get("mode", mode)) if changed else mode


def check_access(live: Live, resolved: ResolvedPath, wanted: int) -> None:
    """access(2), for the profile's user, whoever runs the program."""
    if wanted & ~0o7:
        raise os_error(errno.EINVAL)
    mode = mode_of(live, resolved)
    if isinstance(entry := resolved.entry, DeviceNode):
        if wanted & (os.R_OK | os.W_OK) and entry.refusal in (errno.EACCES, errno.EPERM):
            raise os_error(entry.refusal)
        mode |= mode >> 3  # with no refusal, the user is in the device's group
    if wanted & os.X_OK and not mode & 0o111:
        raise os_error(errno.EACCES)
    if mode & wanted != wanted and not live.state.access.privileged:
        raise os_error(errno.EACCES)


def link_target(live: Live, resolved: ResolvedPath) -> str:
    if not isinstance(entry := existing(live, resolved), Link):
        raise os_error(errno.EINVAL)
    return entry.target


def check_enterable(live: Live, resolved: ResolvedPath) -> None:
    """chdir."""
    if not isinstance(existing(live, resolved), Directory):
        raise os_error(errno.ENOTDIR)
    check_access(live, resolved, os.X_OK)


def filesystem(live: Live, resolved: ResolvedPath) -> Filesystem | None:
    """None for a stand-in command, which counts as lying on the host's root."""
    existing(live, resolved)
    top = top_directory(resolved.path)
    if top not in _MAGIC:
        return None
    return Filesystem(_MAGIC[top], _NOSUID | _RELATIME | (0 if top == "/dev" else _NODEV | _NOEXEC))


def xattr_names(live: Live, resolved: ResolvedPath) -> list[str]:
    existing(live, resolved)
    changed = live.state.inodes.get(resolved.path, {})
    return [key.removeprefix(XATTR) for key in changed if key.startswith(XATTR) and changed[key] is not None]


def xattr(live: Live, resolved: ResolvedPath, name: str) -> bytes:
    if name not in xattr_names(live, resolved):
        known = name.startswith(_NAMESPACES) and not resolved.path.startswith("/proc/")
        raise os_error(errno.ENODATA if known else errno.EOPNOTSUPP)
    return bytes.fromhex(live.state.inodes[resolved.path][XATTR + name])


def top_directory(path: str) -> str:
    """The root stands in for a nameless file, such as anon_inode:kfd_smi_ev."""
    return "/" + path.partition("/")[2].partition("/")[0]


@cache
def _host_device(top: str) -> int:
    """The host's number, so that no fake directory looks like a mount point."""
    return posix.stat(top if posix.access(top, os.F_OK) else "/").st_dev
