"""The os functions that change a filesystem."""

import os
import posix
import stat
from functools import partial
from typing import Any, NoReturn

from fakekfd.inprocess.detours import instead_of, naming, on_path
from fakekfd.inprocess.view import View
from fakekfd.tree.paths import Place
from fakekfd.vfs import changing

_on_name = partial(on_path, follow=False, is_ours=changing.name_is_machines)
_on_inode = partial(on_path, is_ours=changing.is_machines)


@_on_name("mkdir", "mkfifo")
def _create(view: View, place: Place, mode: int = 0) -> NoReturn:
    changing.create(view.live, place)


@_on_name("mknod")
def _mknod(view: View, place: Place, mode: int = 0o600, device: int = 0) -> NoReturn:
    changing.create(view.live, place, mode)


@_on_name("unlink", "remove")
def _unlink(view: View, place: Place) -> NoReturn:
    changing.remove(view.live, place, wants_folder=False)


@_on_name("rmdir")
def _rmdir(view: View, place: Place) -> NoReturn:
    changing.remove(view.live, place, wants_folder=True)


@instead_of(posix.symlink)
def _symlink(
    view: View, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: Any = None
) -> None:
    place = view.locate(dst, dir_fd, follow=False)
    with naming(src, dst):
        if place and changing.name_is_machines(place):
            changing.create(view.live, place, stat.S_IFLNK)
        posix.symlink(src, _for_host(view, place, dst), dir_fd=dir_fd)


def _between_paths(original: Any) -> None:
    def routed(view: View, src: Any, dst: Any, **options: Any) -> None:
        source = view.locate(src, options.get("src_dir_fd"), follow=False) or Place("")
        target = view.locate(dst, options.get("dst_dir_fd"), follow=False) or Place("")
        with naming(src, dst):
            if changing.name_is_machines(source) or changing.name_is_machines(target):
                changing.move(view.live, source, target, linking=original is posix.link)
            original(_for_host(view, source, src), _for_host(view, target, dst), **options)

    instead_of(original)(routed)


for _function in (posix.rename, posix.replace, posix.link):
    _between_paths(_function)


def _for_host(view: View, place: Place | None, given: Any) -> Any:
    return view.real(place.path) if place and place.diverted else given


@_on_inode("chroot")
def _chroot(view: View, place: Place) -> NoReturn:
    changing.not_permitted(view.live, place)


@_on_inode("chmod")
@_on_inode("fchmod", keyword="fd")
def _chmod(view: View, place: Place, mode: int) -> None:
    changing.chmod(view.live, place, mode)


@_on_inode("chown")
@_on_inode("fchown", keyword="fd")
@_on_inode("lchown", follow=False)
def _chown(view: View, place: Place, uid: int, gid: int) -> None:
    changing.chown(view.live, place, uid, gid)


@_on_inode("utime")
def _utime(view: View, place: Place, times: Any = None, *, ns: Any = None) -> None:
    changing.set_times(view.live, place, (int(times[0] * 10**9), int(times[1] * 10**9)) if times else ns)


@on_path("truncate")
def _truncate(view: View, place: Place, length: int) -> None:
    changing.truncate(view.live, place)


@_on_inode("setxattr")
def _setxattr(view: View, place: Place, attribute: Any, value: Any, flags: int = 0) -> None:
    changing.set_xattr(view.live, place, os.fsdecode(attribute), bytes(value), flags)


@_on_inode("removexattr")
def _removexattr(view: View, place: Place, attribute: Any) -> None:
    changing.set_xattr(view.live, place, os.fsdecode(attribute), None)
