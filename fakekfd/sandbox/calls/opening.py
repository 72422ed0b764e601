"""open, in its four spellings, and inotify's watches."""

import errno
import os
from collections.abc import Callable
from functools import partial
from struct import Struct

from fakekfd.errors import os_error
from fakekfd.sandbox.call import AT_SYMLINK_NOFOLLOW, Answer, Call, signed
from fakekfd.sandbox.calls.placing import give
from fakekfd.sandbox.view import AT_FDCWD
from fakekfd.tree.entries import DeviceNode, Directory
from fakekfd.tree.paths import Place
from fakekfd.vfs import opening, procfs, status
from fakekfd.vfs.files import OpenFile

_OPEN_HOW = Struct("3Q")  # flags, mode, resolve
_NO_XDEV, _NO_SYMLINKS, _BENEATH, _IN_ROOT = 1, 4, 8, 16
_IN_ONLYDIR, _IN_DONT_FOLLOW = 0x01000000, 0x02000000


def open_path(call: Call, position: int, folder: int, flags: int) -> Answer:
    flags &= 0xFFFFFFFF
    place = call.locate(
        position, folder, 0 if opening.follows_link(flags) else AT_SYMLINK_NOFOLLOW, quickly=True
    )
    file = _machines_file(call, place, flags)
    return give(call, file, bool(flags & os.O_CLOEXEC)) if file else call.on_host(position, place)


def open_how(call: Call) -> Answer:
    """openat2, whose limits on the walk must hold for the path that the program gave."""
    view, thread, folder = call.run.view, call.thread, signed(call.args[0])
    flags, mode, limits = _OPEN_HOW.unpack(thread.memory.read(call.args[2], _OPEN_HOW.size))
    if not (path := call.text(call.args[1])):
        return None
    if limits & _IN_ROOT:
        path = f".{os.path.normpath(f'/./{path}')}"
    visited: list[str] = []
    place = view.locate(thread, folder, path, opening.follows_link(flags), visited.append)
    if not (place.fake or place.diverted):
        file = _machines_file(call, place, flags)
        return give(call, file, bool(flags & os.O_CLOEXEC)) if file else None
    start = "" if path.startswith("/") else view.folder(thread, folder)[0].rstrip("/")
    steps = [*visited[start.count("/") + 1 :], place.path]  # first the walk had to reach the start
    if limits & _NO_SYMLINKS and place.links:
        return -errno.ELOOP
    if limits & _BENEATH and (
        path[0] == "/" or not all(f"{each}/".startswith(f"{start}/") for each in steps)
    ):
        return -errno.EXDEV
    if limits & _NO_XDEV and any(_mount(each) != _mount(start) for each in steps):
        return -errno.EXDEV
    if file := _machines_file(call, place, flags):
        return give(call, file, bool(flags & os.O_CLOEXEC))
    return call.make("openat", AT_FDCWD, view.real(place.path), flags, mode)


def add_watch(call: Call) -> Answer:
    """A watch on sysfs succeeds, and reports no change that the kernel makes."""
    place = call.locate(1, flags=AT_SYMLINK_NOFOLLOW if call.args[2] & _IN_DONT_FOLLOW else 0)
    if not place.fake:
        return call.on_host(1, place)
    if not isinstance(status.existing(call.run.live, place), Directory) and call.args[2] & _IN_ONLYDIR:
        raise os_error(errno.ENOTDIR)
    return call.changed({1: call.run.scratch.stand_in(place.path)})


def _machines_file(call: Call, place: Place, flags: int) -> OpenFile | None:
    run = call.run
    if place.fake:
        open_device: Callable[[str, DeviceNode, int], OpenFile] = partial(_open_device, call)
        return opening.open_place(run.live, place, flags, open_device)
    if flags & os.O_CREAT:
        opening.check_host_creation(place, flags)
    if not place.path.startswith("/proc/"):
        return None
    if place.path.endswith("/status"):  # which shows the real affinity
        run.core.part()
    if place.path == f"/proc/{call.thread.process.pid}/environ":
        from fakekfd.sandbox.sanitizers import environment_without_leak_check

        if text := environment_without_leak_check(call.thread.tid):
            return procfs.as_file(run.live, place.path, text, flags)
    return procfs.open_corrected(run.live, run.view, place.path, flags)


def _open_device(call: Call, path: str, node: DeviceNode, flags: int) -> OpenFile:
    from fakekfd.drivers import open_device

    return open_device(call.caller, path, node, flags)


def _mount(path: str) -> str:
    top = status.top_folder(path or "/")
    return top if f"{top}/" in status.KERNEL_FOLDERS else "/"
