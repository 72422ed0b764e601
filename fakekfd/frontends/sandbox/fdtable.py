"""Which OpenFile each of the programs' descriptors stands for.

/proc names a descriptor's backing fd, and the name says which file it is. So forks, execs and copies need no
bookkeeping. Only the end of a file has to be looked for.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from time import monotonic, thread_time

from fakekfd.frontends.sandbox.procfs import Unreadable, link_of, position_and_flags
from fakekfd.frontends.sandbox.support import proc_fields
from fakekfd.frontends.sandbox.tracees import TracedProcess, Tracees
from fakekfd.linux.vfs import locks
from fakekfd.linux.vfs.backing_fds import BEYOND_POLL_PROXY, POLL_PROXY, ReadinessPipe
from fakekfd.linux.vfs.files import OpenFile
from fakekfd.linux.vfs.host import read_small

_FIRST_SWEEP = 1024
_SLOW_SWEEP = 0.05  # seconds of CPU time
_SHIMS = "/memfd:fakekfd:"

_numbers = count()  # one supervisor may serve several machines


class BackingFds:
    def __init__(self, threads: Tracees) -> None:
        self.unread_poll_proxies: set[OpenFile] = set()
        self.may_be_anywhere = False  # one has been put outside the watched descriptors
        self.threads = threads
        # Takes a link in /proc and its target, and gives the file that the shim has opened there.
        self.adopt: Callable[[str, str], OpenFile | None] = lambda link, held: None
        # By what /proc calls their backing fds, or by a poll proxy's position
        self._files: dict[str, OpenFile] = {}
        self._pipes: dict[str, ReadinessPipe] = {}
        self._prompt: set[OpenFile] = set()
        self._prefix = f"fakekfd-{os.getpid()}-"
        self._sweep_at = _FIRST_SWEEP
        self.deadline: float | None = None  # of a sweep that was put off
        self._rested_at = 0.0

    @property
    def awaits_closes(self) -> bool:
        return bool(self._prompt)

    def new_name(self) -> str:
        """For a nameless file. Then call `add`."""
        if len(self._files) >= self._sweep_at:
            self.sweep()
        return f"{self._prefix}{next(_numbers)}"

    def add(self, file: OpenFile, name: str) -> None:
        self._files[f"/memfd:{name} (deleted)"] = file
        if file.prompt_release:
            self._prompt.add(file)

    def add_pipe(self, file: OpenFile, tid: int, descriptor: int) -> None:
        reader = os.open(f"/proc/{tid}/fd/{descriptor}", os.O_RDWR | os.O_NONBLOCK)
        link = link_of(tid, descriptor)
        self._files[link], self._pipes[link] = file, ReadinessPipe(file, (reader, os.dup(reader)))
        self._prompt.add(file)

    def add_poll_proxy(self, file: OpenFile) -> int:
        """The position by which a new poll proxy will be known."""
        position = BEYOND_POLL_PROXY + next(_numbers)
        self._files[str(position)] = file
        return position

    def at(self, tid: int, descriptor: int | str) -> OpenFile | None:
        link = link_of(tid, descriptor)
        if link.startswith(_SHIMS):
            return self.behind(f"/proc/{tid}/fd/{descriptor}", link)
        return self._files.get(_key(tid, descriptor, link) if link == POLL_PROXY else link)

    def behind(self, link: str, held: str) -> OpenFile | None:
        """`link` is a path in /proc."""
        if held == POLL_PROXY and "/fd/" in link:
            return self.at(int(link.split("/")[2]), link.rpartition("/")[2])
        if held.startswith(_SHIMS) and held not in self._files and (file := self.adopt(link, held)):
            self._files[held] = file
        return self._files.get(held)

    def refresh(self) -> None:
        for pipe in self._pipes.values():
            pipe.update()

    def note_exit(self) -> None:
        """A sweep looks at every process, so among thousands the exits share one. Linux frees late too."""
        if self._prompt:
            self.deadline = self._rested_at
            self.work()

    def work(self) -> None:
        if self.deadline is not None and monotonic() >= self.deadline:
            self.deadline, start = None, thread_time()
            self.sweep()
            took = thread_time() - start
            self._rested_at = monotonic() + 3 * took if took > _SLOW_SWEEP else 0.0

    def note_lock(self, file: OpenFile) -> None:
        """A lock is about to be tried. Most files' closes are not held, so first look for those."""
        self._prompt.add(file)
        self.sweep()

    def note_close(self, process: TracedProcess, descriptor: int, file: OpenFile) -> None:
        """It is about to be closed."""
        if process.caller and (records := process.caller.contexts.get("locks")):
            records.release(file)
        if file in self._prompt:
            self.sweep((process, str(descriptor)))

    def sweep(self, closing: tuple[TracedProcess, str] | None = None) -> None:
        """Release the files that no process has open or mapped."""
        processes = self.threads.processes()
        if any(each.placing for each in processes):  # a descriptor on the move could be overlooked
            return
        try:
            held = self._held(processes, closing)
            if self._may_have_overlooked(held):
                if any(map(_has_descriptors_queued, processes)):  # any of them may be on its way
                    return
                held |= self._held(processes, closing)  # one may have been received meanwhile
        except Unreadable:
            return
        dropped = {self._files.pop(key) for key in self._files.keys() - held}
        for link in self._pipes.keys() - held:
            self._pipes.pop(link).close()
        for file in dropped.difference(self._files.values()):
            self._prompt.discard(file)
            self.unread_poll_proxies.discard(file)
            locks.release(file)
            file.release()
        self._sweep_at = 2 * len(self._files) + _FIRST_SWEEP

    def _may_have_overlooked(self, held: set[str]) -> bool:
        """A watched file moves unseen only through a socket. An empty key was closed during the look."""
        missing = [self._files[key] for key in self._files.keys() - held]
        return bool(missing) and (
            not all(file.watched for file in missing) or any(not key or key[:7] == "socket:" for key in held)
        )

    def _held(self, processes: set[TracedProcess], closing: tuple[TracedProcess, str] | None) -> set[str]:
        return {key for each in processes for key in self._held_by(each, closing)}

    def _held_by(self, process: TracedProcess, closing: tuple[TracedProcess, str] | None) -> list[str]:
        keys = []
        for tid in sorted(process.threads, key=lambda tid: tid != process.pid):  # the leader may have ended
            link_of(tid, 0)  # takes on the thread's ids, if its /proc needs them
            with suppress(OSError):
                names = os.listdir(f"/proc/{tid}/fd")
                keys = [_key(tid, name, link_of(tid, name)) for name in names if (process, name) != closing]
                if self._prompt:
                    maps = os.fsdecode(read_small(f"/proc/{tid}/maps")).split("/memfd:")[1:]
                    keys += ["/memfd:" + each.partition("\n")[0] for each in maps]
                if names:
                    break
        return keys


def _has_descriptors_queued(process: TracedProcess) -> bool:
    """At one of its sockets. Linux says so from 5.6 on."""
    tid = process.memory.tid
    with suppress(OSError):
        for name in os.listdir(f"/proc/{tid}/fd"):
            if link_of(tid, name).startswith("socket:"):
                with suppress(OSError):
                    if proc_fields(f"/proc/{tid}/fdinfo/{name}").get("scm_fds", "0") != "0":
                        return True
    return False


def _key(tid: int, descriptor: int | str, link: str) -> str:
    with suppress(OSError):
        if link == POLL_PROXY:
            return str(position_and_flags(tid, descriptor)[0])
    return link
