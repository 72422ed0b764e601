"""stat, statfs, access and extended attributes. Each takes a Place, and the arguments after its path."""

import errno
import os
from functools import cache
from struct import Struct

from fakekfd.sandbox.arch import ARCH
from fakekfd.sandbox.call import Answer, Call, signed
from fakekfd.sandbox.support import proc_fields
from fakekfd.tree.entries import PAGE
from fakekfd.tree.paths import Place
from fakekfd.vfs import status

XATTR_ARGUMENTS = Struct("QII")  # of the *xattrat calls: value, size, flags

# mask blksize, nlink uid gid mode, ino size blocks, four times, two device numbers, mount id
_STATX = Struct("2I8x3IH2x3Q8x" + "qI4x" * 4 + "4IQ104x")
_STATX_BASIC_AND_MOUNT = 0x7FF | 0x1000
_FLAGS_ARE_VALID = 0x20


def plain_stat(call: Call, place: Place, buffer: int, *_: int) -> Answer:
    state, (packed_in, packed) = call.run.live.state, place.packed_status
    if packed_in is not state:
        packed = ARCH.pack_stat(status.status(call.run.live, place), PAGE)
        place.packed_status = state, packed
    call.thread.memory.write(buffer, packed)
    return 0


def statx(call: Call, place: Place, flags: int, mask: int, buffer: int, *_: int) -> Answer:
    found = status.status(call.run.live, place)
    times = found.times
    fields = (
        *(_STATX_BASIC_AND_MOUNT, PAGE, found.links, found.uid, found.gid, found.file_type | found.mode),
        *(found.inode, found.size, 0, *times[:2], 0, 0, *times[4:], *times[2:4]),
        *(os.major(found.node), os.minor(found.node), os.major(found.device), os.minor(found.device)),
    )
    call.thread.memory.write(buffer, _STATX.pack(*fields, _host_mount(status.top_folder(place.path))))
    return 0


def statfs(call: Call, place: Place, buffer: int, *_: int) -> Answer:
    found = status.filesystem(call.run.live, place)
    if found is None:
        return call.make("statfs", "/", buffer)
    fields = (found.magic, PAGE, status.NAME_MAX, PAGE, found.flags | _FLAGS_ARE_VALID)
    call.thread.memory.write(buffer, ARCH.statfs.pack(*fields))
    return 0


def access(call: Call, place: Place, wanted: int, *_: int) -> Answer:
    status.check_access(call.run.live, place, signed(wanted))
    return 0


def get_attribute(call: Call, place: Place, name: int, buffer: int, size: int, *_: int) -> Answer:
    return _fitted(call, status.xattr(call.run.live, place, call.text(name)), buffer, size)


def get_attribute_at(call: Call, place: Place, flags: int, name: int, arguments: int, *_: int) -> Answer:
    return get_attribute(
        call, place, name, *XATTR_ARGUMENTS.unpack(call.thread.memory.read(arguments, XATTR_ARGUMENTS.size))
    )


def list_attributes(call: Call, place: Place, buffer: int, size: int, *_: int) -> Answer:
    names = "".join(f"{name}\0" for name in status.xattr_names(call.run.live, place))
    return _fitted(call, os.fsencode(names), buffer, size)


def unsupported(call: Call, place: Place, *_: int) -> Answer:
    status.existing(call.run.live, place)
    return -errno.EOPNOTSUPP


def _fitted(call: Call, data: bytes, buffer: int, size: int) -> int:
    if 0 < size < len(data):
        return -errno.ERANGE
    if size:
        call.thread.memory.write(buffer, data)
    return len(data)


@cache
def _host_mount(top_folder: str) -> int:
    """The host's number, so that no fake folder looks like a mount point."""
    descriptor = os.open(top_folder if os.path.isdir(top_folder) else "/", os.O_PATH)
    try:
        return int(proc_fields(f"/proc/self/fdinfo/{descriptor}").get("mnt_id", "0"))
    finally:
        os.close(descriptor)
