"""The host's own files, for fakekfd's work: nameless files, and the disk that pyfakefs's `fs` hides."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

IMPORT_ROOT = os.path.dirname(os.path.dirname(__file__))  # what a new Python needs on its path to import us
MFD_CLOEXEC, MFD_ALLOW_SEALING = 1, 2


class Start:
    """How this process stands now, for another to start likewise."""

    def __init__(self) -> None:
        self.directory, self.environment = os.getcwd(), dict(os.environ)
        self.search_path = [*map(str, sys.path), IMPORT_ROOT]


def anonymous_file(label: str, sealable: bool = False) -> int:
    """Closed on exec. conda's Pythons are built without os.memfd_create, and macOS has no such call."""
    flags = MFD_CLOEXEC | MFD_ALLOW_SEALING * sealable
    if hasattr(os, "memfd_create"):
        return os.memfd_create(label, flags)
    if sys.platform == "linux":
        import ctypes

        if (created := int(ctypes.PyDLL(None, use_errno=True).memfd_create(label.encode(), flags))) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return created
    import posix  # pyfakefs leaves it alone

    directory = "/dev/shm" if posix.access("/dev/shm", os.W_OK) else os.environ.get("TMPDIR") or "/tmp"
    path = f"{directory}/{label}-{os.urandom(8).hex()}"
    descriptor = posix.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    posix.unlink(path)
    return descriptor


def active_patcher() -> "Any":
    """pyfakefs's Patcher, if one is patching now."""
    patcher = getattr(_patcher_class(), "PATCHER", None)
    return patcher if patcher and patcher.is_patching else None


def exempt_own_modules() -> None:
    """From its next start on, pyfakefs leaves `os` and its kin real in fakekfd's modules."""
    if patcher_class := _patcher_class():
        patcher_class.RUNTIME_SKIPMODULES["fakekfd"] = ["fakekfd."]


class real_filesystem:
    """Pauses `fs`, if it is active. A module imported under `fs` would keep a fake `os` for ever."""

    def __enter__(self) -> None:
        exempt_own_modules()
        self._patcher = active_patcher()
        if self._patcher:
            self._patcher.pause()

    def __exit__(self, *exception: object) -> None:
        if self._patcher:
            self._patcher.resume()


def _patcher_class() -> "Any":
    return getattr(sys.modules.get("pyfakefs.fake_filesystem_unittest"), "Patcher", None)
