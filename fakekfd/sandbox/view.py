"""The host as a traced thread sees it, and where its paths and descriptors lead."""

import ctypes
import errno
import os
from collections.abc import Callable
from struct import pack

from fakekfd.live import Live
from fakekfd.sandbox.arch import ARCH
from fakekfd.sandbox.carrying import Carriers
from fakekfd.sandbox.inspecting import link_of
from fakekfd.sandbox.ptrace import libc, wide
from fakekfd.sandbox.scratch import ScratchFolder
from fakekfd.sandbox.tracees import TracedThread
from fakekfd.tree.paths import Place
from fakekfd.vfs.files import OpenFile
from fakekfd.vfs.host import RealHost
from fakekfd.vfs.others import others_node

AT_FDCWD = -100
ON_HOST = Place("")  # nothing about it concerns the machine

_SHARED_MEMORY = "/dev/shm/"
_ROCM_MEMORY = tuple(_SHARED_MEMORY + name for name in ("rocm_smi_", "hsakmt", "sem.hsakmt", "amdsmi"))
_RESOLVE_NO_SYMLINKS = 4
_WITHOUT_LINKS = pack("3Q", os.O_PATH | os.O_DIRECTORY, 0, _RESOLVE_NO_SYMLINKS)  # struct open_how
_WITHOUT_LINKS_SIZE = wide(len(_WITHOUT_LINKS))
_OPENAT2, _syscall = ARCH.numbers["openat2"], libc.syscall
_ENDS_OF_A_WALK = (errno.ENOENT, errno.ENOTDIR)


class TracedView(RealHost):
    _thread: TracedThread  # whose path is being walked

    def __init__(self, live: Live, carriers: Carriers, scratch: ScratchFolder, shares_memory: bool) -> None:
        """With `shares_memory`, /dev/shm is the host's but for the state that ROCm keeps there."""
        super().__init__()
        self._live = live
        self._carriers = carriers
        self._scratch = scratch
        self._private = _ROCM_MEMORY if shares_memory else (_SHARED_MEMORY,)
        temporary = os.path.realpath(os.environ.get("TMPDIR") or "/").split("/")
        self._hosts = ("/".join(temporary[:4]) + "/",) if len(temporary) > 3 else ()

    def locate(
        self,
        thread: TracedThread,
        folder: int,
        path: str,
        follow: bool,
        visit: Callable[[str], None] | None = None,
    ) -> Place:
        self._thread = thread
        if path[0] == "/":
            return self._live.tree.resolve(path, follow, self, False, visit)
        start, diverted = self.folder(thread, folder)
        # A program that was started in the host's /dev/shm stays there.
        if not start.startswith("/") or (not diverted and start.startswith(self._private)):
            return ON_HOST
        return self._live.tree.resolve(f"{start}/{path}", follow, self, diverted, visit)

    def folder(self, thread: TracedThread, descriptor: int) -> tuple[str, bool]:
        """What programs call an open folder or the working one, and whether the host calls it otherwise."""
        link = link_of(thread.tid, "../cwd" if descriptor == AT_FDCWD else descriptor)
        file = self._carriers.behind("", link)
        shown = file.path if file else self.shown(link)
        return shown, shown != link

    def descriptor(self, thread: TracedThread, number: int) -> Place:
        if number == AT_FDCWD:
            return self.locate(thread, number, ".", follow=True)
        file = self._carriers.at(thread.tid, number)
        return file.place if file else ON_HOST

    def file_behind(self, link: str, held: str) -> OpenFile | None:
        if link.startswith(f"/proc/{os.getpid()}/"):  # the supervisor keeps carriers, and uses no GPU
            return None
        return self._carriers.behind(link, held) or others_node(self._live, link, held)

    def real(self, path: str) -> str:
        if not path.startswith("/dev/shm"):
            return super().real(path)
        if f"{path}/".startswith(self._private) and not f"{path}/".startswith(self._hosts):
            return self._scratch.shared_memory + path.removeprefix("/dev/shm")
        return path

    def shown(self, real: str) -> str:
        return self._scratch.shown(real) if real.startswith(self._scratch.root) else super().shown(real)

    def held(self, real: str) -> str:
        if real == "/proc/self":
            return str(self._thread.process.pid)
        if real == "/proc/thread-self":
            return f"{self._thread.process.pid}/task/{self._thread.tid}"
        held = os.readlink(real)
        if real.startswith("/proc/") and held.startswith(self._private) and self.shown(held) == held:
            raise FileNotFoundError  # only the kernel can follow a link into the host's /dev/shm
        return held

    def has_no_links(self, path: str) -> bool:
        """One call instead of one for each name. False too on a kernel before 5.6, which cannot tell."""
        if path.startswith(("/sys/", "/dev/shm", "/proc/")):
            return False
        result = _syscall(_OPENAT2, AT_FDCWD, os.fsencode(path), _WITHOUT_LINKS, _WITHOUT_LINKS_SIZE)
        if result < 0:
            return ctypes.get_errno() in _ENDS_OF_A_WALK
        os.close(result)
        return True
