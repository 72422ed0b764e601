"""The os functions that open a path or look at one."""

import errno
import os
import posix
from typing import Any

from fakekfd.errors import os_error
from fakekfd.inprocess import descriptors
from fakekfd.inprocess.detours import instead_of, name_for_errors, naming, on_path, spelled_like
from fakekfd.inprocess.view import View
from fakekfd.tree.entries import PAGE
from fakekfd.tree.paths import Place
from fakekfd.vfs import status
from fakekfd.vfs.opening import follows_link


@instead_of(posix.open)
def _os_open(view: View, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
    place = None if isinstance(path, int) else view.locate(path, dir_fd, follows_link(flags))
    if place:
        with naming(path):
            if file := view.open(place, flags):
                return descriptors.create(file)
            if place.diverted:
                return posix.open(view.real(place.path), flags, mode)
    return posix.open(path, flags, mode, dir_fd=dir_fd)


@on_path("stat")
@on_path("fstat", keyword="fd")
@on_path("lstat", follow=False)
def stat(view: View, place: Place) -> os.stat_result:
    found = status.status(view.live, place)
    times = {"st_atime": found.atime_ns, "st_mtime": found.mtime_ns, "st_ctime": found.ctime_ns}
    return os.stat_result(
        (
            *(found.file_type | found.mode, found.inode, found.device, found.links, found.uid, found.gid),
            *(found.size, *found.times[::2]),
        ),
        {
            **{name: nanoseconds / 1e9 for name, nanoseconds in times.items()},
            **{f"{name}_ns": nanoseconds for name, nanoseconds in times.items()},
            **{"st_rdev": found.node, "st_blksize": PAGE, "st_blocks": 0},  # noqa: PIE800
        },
    )


@on_path("access")
def _access(view: View, place: Place, mode: int, *, effective_ids: bool = False) -> bool:
    try:
        status.check_access(view.live, place, mode)
    except OSError:
        return False
    return True


@instead_of(posix.readlink)
def _readlink(view: View, path: Any, *, dir_fd: int | None = None) -> Any:
    place = None if isinstance(path, int) else view.locate(path, dir_fd, follow=False)
    if place:
        with naming(path):
            if target := status.link_target(view.live, place) if place.fake else view.rewritten_link(place):
                return spelled_like(name_for_errors(path), target)
            if place.diverted:
                return spelled_like(name_for_errors(path), posix.readlink(view.real(place.path)))
    return posix.readlink(path, dir_fd=dir_fd)


@on_path("statvfs", "fstatvfs")
def _statvfs(view: View, place: Place) -> os.statvfs_result:
    found = status.filesystem(view.live, place)
    if found is None:
        return posix.statvfs("/")
    return os.statvfs_result((PAGE, PAGE, 0, 0, 0, 0, 0, 0, found.flags, status.NAME_MAX, 0))


@on_path("pathconf")
def _pathconf(view: View, place: Place, name: str | int) -> int:
    status.existing(view.live, place)
    return posix.pathconf("/", name)


@on_path("listxattr", default=".")
def _listxattr(view: View, place: Place) -> list[str]:
    return status.xattr_names(view.live, place)


@on_path("getxattr")
def _getxattr(view: View, place: Place, attribute: Any) -> bytes:
    return status.xattr(view.live, place, os.fsdecode(attribute))


@instead_of(posix.chdir)
def _chdir(view: View, path: Any) -> None:
    place = view.locate(path)
    with naming(path):
        if place and place.fake:
            status.check_enterable(view.live, place)
            view.cwd = place.path
        else:
            posix.chdir(view.real(place.path) if place and place.diverted else path)
            view.cwd = None


@instead_of(posix.fchdir)
def _fchdir(view: View, fd: Any) -> None:
    with naming(None):
        _chdir(view, descriptors.number_of(fd))


@instead_of(posix.getcwd)
def _getcwd(view: View) -> str:
    if view.cwd and view.live.tree.resolve(view.cwd).error:
        raise os_error(errno.ENOENT)
    return view.cwd or view.shown(posix.getcwd())


@instead_of(posix.getcwdb)
def _getcwdb(view: View) -> bytes:
    return os.fsencode(_getcwd(view))
