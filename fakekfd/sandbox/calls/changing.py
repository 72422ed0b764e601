"""Calls that change a filesystem."""

import errno
import os
import stat
import time
from struct import unpack

from fakekfd.sandbox.call import AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW, Answer, Call, signed
from fakekfd.sandbox.calls.status import XATTR_ARGUMENTS
from fakekfd.sandbox.view import AT_FDCWD
from fakekfd.tree.paths import Place
from fakekfd.vfs import changing

AT_REMOVEDIR = 0x200

_AT_SYMLINK_FOLLOW = 0x400
_UTIME_NOW, _UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2
_XATTR_SIZE_MAX = 1 << 16
_AF_UNIX, _SOCKET_ADDRESS_BYTES = b"\1\0", 110


def create(call: Call, position: int, folder: int = AT_FDCWD, kind: int = stat.S_IFDIR) -> Answer:
    place = call.locate(position, folder, AT_SYMLINK_NOFOLLOW)
    if changing.name_is_machines(place):
        changing.create(call.run.live, place, kind)
    return call.on_host(position, place)


def remove(call: Call, position: int, folder: int = AT_FDCWD, flags: int = 0) -> Answer:
    place = call.locate(position, folder, AT_SYMLINK_NOFOLLOW)
    if changing.name_is_machines(place):
        changing.remove(call.run.live, place, bool(flags & AT_REMOVEDIR))
    return call.on_host(position, place)


def move(call: Call, with_folders: bool, linking: bool) -> Answer:
    """rename and link."""
    first, second = (1, 3) if with_folders else (0, 1)
    folders = (signed(call.args[0]), signed(call.args[2])) if with_folders else (AT_FDCWD, AT_FDCWD)
    flags = call.args[4] if with_folders and linking else 0
    rule = flags & AT_EMPTY_PATH | (0 if flags & _AT_SYMLINK_FOLLOW else AT_SYMLINK_NOFOLLOW)
    source = call.locate(first, folders[0], rule)
    target = call.locate(second, folders[1], AT_SYMLINK_NOFOLLOW)
    if changing.name_is_machines(source) or changing.name_is_machines(target):
        changing.move(call.run.live, source, target, linking)
    places = {at: place for at, place in ((first, source), (second, target)) if place.diverted}
    return (
        call.changed({at: call.run.view.real(place.path) for at, place in places.items()}) if places else None
    )


def name_socket(call: Call, binding: bool) -> Answer:
    """bind and connect, for a socket that has a path."""
    size = signed(call.args[2])
    address = call.thread.memory.read(call.args[1], size) if 2 < size <= _SOCKET_ADDRESS_BYTES else b""
    path = os.fsdecode(address[2:].partition(b"\0")[0])
    if not (address.startswith(_AF_UNIX) and path):
        return None
    place = call.run.view.locate(call.thread, AT_FDCWD, path, follow=not binding)
    if binding and changing.name_is_machines(place):
        try:
            changing.create(call.run.live, place, stat.S_IFSOCK)
        except FileExistsError:
            return -errno.EADDRINUSE
    if place.fake:
        return -(place.error or errno.ECONNREFUSED)
    if not place.diverted:
        return None
    changed = _AF_UNIX + os.fsencode(call.run.view.real(place.path))
    if len(changed) > _SOCKET_ADDRESS_BYTES:
        return -errno.ENAMETOOLONG
    return call.changed({1: changed, 2: len(changed)})


# The rest take a Place of the machine's, and the arguments that follow its path.


def not_permitted(call: Call, place: Place, *_: int) -> Answer:
    changing.not_permitted(call.run.live, place)


def truncate(call: Call, place: Place, *_: int) -> Answer:
    changing.truncate(call.run.live, place)
    return 0


def chmod(call: Call, place: Place, mode: int, *_: int) -> Answer:
    changing.chmod(call.run.live, place, mode & 0xFFFF)
    return 0


def chown(call: Call, place: Place, uid: int, gid: int, *_: int) -> Answer:
    changing.chown(call.run.live, place, uid, gid)
    return 0


def set_times(call: Call, place: Place, address: int, *_: int, unit: int | None) -> Answer:
    """`unit` is the nanoseconds in each time's second field, if it has one."""
    times = None
    if address:
        fields = unpack("4q" if unit else "2q", call.thread.memory.read(address, 32 if unit else 16))
        pairs = [fields[:2], fields[2:]] if unit else [(each, 0) for each in fields]
        special = {_UTIME_NOW: time.time_ns(), _UTIME_OMIT: None} if unit == 1 else {}
        first, second = (special.get(part, seconds * 10**9 + part * (unit or 0)) for seconds, part in pairs)
        times = None if unit == 1 and fields[1] == fields[3] == _UTIME_NOW else (first, second)
    changing.set_times(call.run.live, place, times)
    return 0


def set_attribute(call: Call, place: Place, name: int, value: int, size: int, flags: int, *_: int) -> Answer:
    if size > _XATTR_SIZE_MAX:
        return -errno.E2BIG
    data = call.thread.memory.read(value, size)
    changing.set_xattr(call.run.live, place, call.text(name), data, signed(flags))
    return 0


def set_attribute_at(call: Call, place: Place, flags: int, name: int, arguments: int, *_: int) -> Answer:
    return set_attribute(
        call, place, name, *XATTR_ARGUMENTS.unpack(call.thread.memory.read(arguments, XATTR_ARGUMENTS.size))
    )


def remove_attribute(call: Call, place: Place, name: int, *_: int) -> Answer:
    changing.set_xattr(call.run.live, place, call.text(name), None)
    return 0
