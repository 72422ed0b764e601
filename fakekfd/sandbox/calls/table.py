"""Which calls are held, where their paths are among their arguments, and what answers each."""

import os
import stat
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from fakekfd.sandbox.arch import ARCH
from fakekfd.sandbox.call import AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW, Answer, Call, Handler, signed
from fakekfd.sandbox.calls import (
    changing,
    descriptors,
    executing,
    folders,
    netlink,
    opening,
    placing,
    polling,
    status,
    system,
)
from fakekfd.sandbox.view import AT_FDCWD
from fakekfd.tree.paths import Place
from fakekfd.vfs.changing import is_machines

# Takes the call, a Place of the machine's, and the arguments that follow its path.
_EntryAnswer = Callable[..., Answer]
_Value = TypeVar("_Value")


def numbered(by_name: Mapping[str, _Value]) -> dict[int, _Value]:
    """Leaves out the calls that this architecture lacks."""
    return {ARCH.numbers[name]: value for name, value in by_name.items() if name in ARCH.numbers}


def _on_entry(call: Call, place: Place, position: int, answer: _EntryAnswer) -> Answer:
    if place.fake or (place.entry and answer in _CHANGES and is_machines(place)):
        return answer(call, place, *call.args[position + 1 :])
    return call.on_host(position, place) if place.diverted else None


def _by_path(answer: _EntryAnswer, flags: int = 0, position: int = 0) -> Handler:
    return lambda call: _on_entry(
        call, call.locate(position, AT_FDCWD, flags, quickly=True), position, answer
    )


def _by_link(answer: _EntryAnswer) -> Handler:
    return _by_path(answer, AT_SYMLINK_NOFOLLOW)


def _by_folder(answer: _EntryAnswer, flags_at: int | None = None) -> Handler:
    def handle(call: Call) -> Answer:
        flags = call.args[flags_at] if flags_at else 0
        if not call.args[1]:  # futimens
            flags |= AT_EMPTY_PATH
        return _on_entry(call, call.locate(1, signed(call.args[0]), flags, quickly=True), 1, answer)

    return handle


def _by_descriptor(answer: _EntryAnswer) -> Handler:
    return lambda call: _on_entry(
        call, call.run.view.descriptor(call.thread, signed(call.args[0])), 0, answer
    )


def _family(name: str, answer: _EntryAnswer) -> dict[str, Handler]:
    return {name: _by_path(answer), f"l{name}": _by_link(answer), f"f{name}": _by_descriptor(answer)}


def _after_flags(answer: _EntryAnswer) -> _EntryAnswer:
    return lambda call, place, flags, *rest: answer(call, place, *rest)


_UTIME, _UTIMES, _UTIMENS = (partial(changing.set_times, unit=unit) for unit in (None, 1000, 1))
_REMOVE_ATTRIBUTE_AT = _after_flags(changing.remove_attribute)
# These must not reach even a folder that the host has too.
_CHANGES = {
    *(changing.not_permitted, changing.chmod, changing.chown, _UTIME, _UTIMES, _UTIMENS),
    *(changing.set_attribute, changing.set_attribute_at, changing.remove_attribute, _REMOVE_ATTRIBUTE_AT),
}

_ALWAYS: dict[str, Handler] = {
    "openat": lambda call: opening.open_path(call, 1, signed(call.args[0]), call.args[2]),
    "open": lambda call: opening.open_path(call, 0, AT_FDCWD, call.args[1]),
    "creat": lambda call: opening.open_path(call, 0, AT_FDCWD, os.O_CREAT | os.O_WRONLY | os.O_TRUNC),
    "openat2": opening.open_how,
    "inotify_add_watch": opening.add_watch,
    "execve": lambda call: executing.execute(call, 0),
    "execveat": lambda call: executing.execute(call, 1, signed(call.args[0]), call.args[4]),
    # Asking
    **_family("stat", status.plain_stat),
    "newfstatat": _by_folder(status.plain_stat, 3),
    "statx": _by_folder(status.statx, 2),
    "statfs": _by_path(status.statfs),
    "fstatfs": _by_descriptor(status.statfs),
    "access": _by_path(status.access),
    "faccessat": _by_folder(status.access),
    "faccessat2": _by_folder(status.access, 3),
    **_family("getxattr", status.get_attribute),
    "getxattrat": _by_folder(status.get_attribute_at, 2),
    **_family("listxattr", status.list_attributes),
    "listxattrat": _by_folder(_after_flags(status.list_attributes), 2),
    "name_to_handle_at": _by_folder(status.unsupported),
    "file_getattr": _by_folder(status.unsupported, 4),
    # Finding one's way
    "getdents64": folders.list_folder,
    "getdents": partial(folders.list_folder, old_layout=True),
    "chdir": _by_path(folders.change_folder),
    "fchdir": _by_descriptor(folders.change_folder),
    "getcwd": folders.working_folder,
    "readlink": lambda call: folders.read_link(call, 0),
    "readlinkat": lambda call: folders.read_link(call, 1, signed(call.args[0])),
    # Changing names
    "mkdir": lambda call: changing.create(call, 0),
    "mkdirat": lambda call: changing.create(call, 1, signed(call.args[0])),
    "mknod": lambda call: changing.create(call, 0, AT_FDCWD, signed(call.args[1])),
    "mknodat": lambda call: changing.create(call, 1, signed(call.args[0]), signed(call.args[2])),
    "symlink": lambda call: changing.create(call, 1, AT_FDCWD, stat.S_IFLNK),
    "symlinkat": lambda call: changing.create(call, 2, signed(call.args[1]), stat.S_IFLNK),
    "unlink": lambda call: changing.remove(call, 0),
    "unlinkat": lambda call: changing.remove(call, 1, signed(call.args[0]), call.args[2]),
    "rmdir": lambda call: changing.remove(call, 0, AT_FDCWD, changing.AT_REMOVEDIR),
    "rename": partial(changing.move, with_folders=False, linking=False),
    **dict.fromkeys(("renameat", "renameat2"), partial(changing.move, with_folders=True, linking=False)),
    "link": partial(changing.move, with_folders=False, linking=True),
    "linkat": partial(changing.move, with_folders=True, linking=True),
    "bind": netlink.bind,
    "connect": partial(changing.name_socket, binding=False),
    # Changing files
    "chmod": _by_path(changing.chmod),
    "fchmod": _by_descriptor(changing.chmod),
    "fchmodat": _by_folder(changing.chmod),
    "fchmodat2": _by_folder(changing.chmod, 3),
    **_family("chown", changing.chown),
    "fchownat": _by_folder(changing.chown, 4),
    "utime": _by_path(_UTIME),
    "utimes": _by_path(_UTIMES),
    "futimesat": _by_folder(_UTIMES),
    "utimensat": _by_folder(_UTIMENS, 3),
    **_family("setxattr", changing.set_attribute),
    "setxattrat": _by_folder(changing.set_attribute_at, 2),
    **_family("removexattr", changing.remove_attribute),
    "removexattrat": _by_folder(_REMOVE_ATTRIBUTE_AT, 2),
    **dict.fromkeys(("chroot", "umount2"), _by_path(changing.not_permitted)),
    "mount": _by_path(changing.not_permitted, position=1),
    "open_tree": _by_folder(changing.not_permitted, 2),
    "file_setattr": _by_folder(changing.not_permitted, 4),
    "truncate": _by_path(changing.truncate),
    # The rest of the machine
    "socket": netlink.open_socket,
    "syslog": system.syslog,
    "uname": system.uname,
    "sysinfo": system.sysinfo,
    "sched_getaffinity": system.get_affinity,
    "sched_setaffinity": system.set_affinity,
    "mbind": system.bind_memory,
    "set_mempolicy": system.set_memory_policy,
    "get_mempolicy": system.get_memory_policy,
}

_HANDLERS = _ALWAYS | descriptors.HANDLERS | polling.HANDLERS
# These go straight to the tracer. They mostly need steps, may block on the host, or have six arguments.
_TRACED = {
    *("execve", "execveat", "uname", "sysinfo", "dup2", "dup3", "bind", "connect", "sendfile", "select"),
    *("pselect6", "splice", "copy_file_range", "preadv2", "pwritev2", "mmap", "getxattrat", "setxattrat"),
    "socket",
}

ON_WATCHED = placing.ON_WATCHED
ALWAYS = [name for name in _HANDLERS if name not in ON_WATCHED]
NOTIFIED = _HANDLERS.keys() - _TRACED
HANDLERS = numbered(_HANDLERS)
NOTIFIED_NUMBERS = numbered(dict.fromkeys(NOTIFIED)).keys()
# The commonest calls, with the positions of their paths and flags. A remembered path needs no handler.
ASKING = numbered({"newfstatat": (1, 3), "statx": (1, 2), "faccessat2": (1, 3)})
# Making one of these twice would show.
NOT_REPEATABLE = numbered(
    dict.fromkeys((*ON_WATCHED, "getdents", "getdents64", "syslog", "setxattr", "removexattr"))
).keys()
