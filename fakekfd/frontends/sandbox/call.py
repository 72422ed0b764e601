"""A system call that is being held, and the ways in which a handler can answer it."""

import errno
import os
import signal
from collections.abc import Callable, Generator
from struct import pack
from time import monotonic
from typing import TYPE_CHECKING, Protocol

from fakekfd.errors import os_error
from fakekfd.frontends.sandbox import ptrace
from fakekfd.frontends.sandbox.arch.base import RESTART_OR_EINTR, Registers
from fakekfd.frontends.sandbox.cores import SharedCore
from fakekfd.frontends.sandbox.fdtable import BackingFds
from fakekfd.frontends.sandbox.messages import Messenger
from fakekfd.frontends.sandbox.notifications import Listener
from fakekfd.frontends.sandbox.pause import pause
from fakekfd.frontends.sandbox.scratch import ScratchDirectory
from fakekfd.frontends.sandbox.trace import Trace
from fakekfd.frontends.sandbox.tracees import TracedThread, Tracees
from fakekfd.frontends.sandbox.view import AT_FDCWD, ON_HOST, TracedView
from fakekfd.linux.fs.namei import ResolvedPath
from fakekfd.linux.live import Live
from fakekfd.linux.vfs.files import Caller, OpenFile, Wait, Work

if TYPE_CHECKING:
    from fakekfd.linux.drivers.uevent_socket import UeventSender

AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH = 0x100, 0x1000
SCRATCH_BYTES = 1 << 20

_READ_WRITE, _PRIVATE_ANONYMOUS = 0x3, 0x22
_SLASH = ord("/")

Request = tuple[str | int, ...]  # a call's name or number, and its arguments
# Yields calls for the thread to make, is sent their results, and returns the program's result, or None to
# have the program make its call again.
Steps = Generator[Request, int, int | None]
Step = Generator[Request, int, int]  # a part of those
# None lets the call run. A number is its result. A handler may also raise OSError.
Answer = int | Steps | None
Handler = Callable[["Call"], Answer]


class InProgramCache(Protocol):
    """See shim/loader.py."""

    def note(self, path: bytes, follow: bool, resolved: ResolvedPath) -> None: ...

    def note_fstat(self, tid: int, descriptor: int) -> None: ...

    def answer_loader(self, call: "Call") -> bool: ...

    def attach(self, call: "Call") -> Answer: ...

    def stop(self) -> None: ...


class Shared:
    """What all the runs of one supervisor share. There are several when sandboxes nest."""

    def __init__(self, handlers: dict[int, Handler]) -> None:
        self.handlers = handlers  # by the call's number
        self.requests: dict[int, Handler] = {}  # by fakekfd's own options of prctl
        self.runs: dict[int, Run] = {}  # by thread
        self.stepping: dict[int, Call] = {}  # the calls that take several stops, by thread
        self.core = SharedCore()
        self.alarm: float | None = None  # when SIGALRM is due
        self.allows_shim = True

    def stop_shims(self) -> None:
        """Debuggers and programs' own filters would see its calls, and containers have other paths."""
        if self.allows_shim:
            self.allows_shim = False
            for run in set(self.runs.values()):
                if run.shim:
                    run.shim.stop()


class Run:
    """What the calls on one machine share."""

    def __init__(self, shared: Shared, live: Live, trace: Trace | None, messenger: Messenger) -> None:
        self.shared = shared
        self.live = live
        self.messenger = messenger
        self.trace = trace
        self.threads = Tracees()
        self.stepping, self.core = shared.stepping, shared.core
        self.outer: Run | None = None  # the one that its program came from
        self.checked_program = 0  # the process whose exit status reports a refused kernel
        self.checks_overrides = False  # it reports an override that has matched nothing too
        self.gpu_users: set[int] = set()  # every process that a driver has met
        self.killed = False
        self.shim: InProgramCache | None = None
        self.backing_fds = BackingFds(self.threads)
        self.scratch = ScratchDirectory()
        self.view = TracedView(live, self.backing_fds, self.scratch)
        self.work_items: list[Work] = [self.core, self.backing_fds]
        self.uevent_sockets: dict[str, UeventSender | None] = {}  # by their names in /proc; None until bound
        self.woken = False  # something has happened that work items, polls or waits may care about
        live.listeners.append(self.wake)

    def wake(self) -> None:
        self.woken = True

    def note_exit(self) -> None:
        """A process has ended, left, or closed descriptors by exec."""
        self.backing_fds.note_exit()
        if self.backing_fds.deadline is not None:
            self.wake()

    def settle(self) -> None:
        self.woken = False
        for work in self.work_items[:]:
            work.work()
        self.backing_fds.refresh()
        for tid, call in list(self.stepping.items()):
            if call.run is self and call.poll():
                ptrace.resume(ptrace.INTERRUPT, tid)
        deadline = min((each.deadline for each in self.work_items if each.deadline is not None), default=None)
        if deadline is not None and (self.shared.alarm is None or deadline < self.shared.alarm):
            self.shared.alarm = deadline
            signal.setitimer(signal.ITIMER_REAL, max(deadline - monotonic(), 1e-6))


class Call:
    listener: Listener | None = None  # while it holds the call; otherwise the thread is in a ptrace stop
    path: bytes | None = None  # its only one, if that has been read
    registers: Registers = ()
    steps: Steps
    request: Request = ()  # the step that is next, or under way
    entering = False  # the thread is on its way into that step
    signal_mask: int | None = None  # the thread's own, while signals are held back
    woken = False  # its Wait has a result
    _scratch = 0
    _scratch_used = 0
    _wait: Wait | None = None
    _wait_result = 0

    def __init__(self, run: Run, thread: TracedThread, number: int, args: tuple[int, ...]) -> None:
        self.run = run
        self.thread = thread
        self.number = number
        self.args = args

    @property
    def caller(self) -> Caller:
        run, process = self.run, self.thread.process
        process.memory.tid = self.thread.tid
        if process.caller is None:

            def file_at(descriptor: int) -> OpenFile | None:
                return run.backing_fds.at(process.memory.tid, signed(descriptor))

            def warn(line: str) -> None:
                run.messenger.warn(process.pid, process.memory.tid, line)

            process.memory.pause = lambda: pause(process, run.threads, run.stepping)
            process.caller = Caller(run.live, process.pid, process.memory, file_at, warn, run.work_items)
            run.gpu_users.add(process.pid)
        return process.caller

    def file(self, position: int = 0) -> OpenFile | None:
        """The fake file at the descriptor in an argument, unless its backing fd answers for it."""
        file = self.run.backing_fds.at(self.thread.tid, self.args[position] & 0xFFFFFFFF)
        return file if file and file.watched else None

    def text(self, address: int) -> str:
        if (text := self.thread.memory.read_path(address)) is None:
            raise os_error(errno.EFAULT)
        return os.fsdecode(text)

    def locate(
        self, position: int, directory: int = AT_FDCWD, flags: int = 0, quickly: bool = False
    ) -> ResolvedPath:
        """Where the path in an argument leads. `flags` are those of the *at calls.

        Ask `quickly` if the name of a place on the host does not matter.
        """
        run, address = self.run, self.args[position]
        if (path := self.path) is None:
            path = self.thread.memory.read_path(address) if address else b""
        if not path:
            wanted = path is not None and flags & AT_EMPTY_PATH
            return run.view.descriptor(self.thread, directory) if wanted else ON_HOST
        follow = not flags & AT_SYMLINK_NOFOLLOW
        if quickly and path[0] == _SLASH:
            resolved = run.view.locate_quickly(self.thread, path, follow)
        else:
            resolved = run.view.locate(self.thread, directory, os.fsdecode(path), follow)
        if run.shim and self.thread.process.has_shim:
            run.shim.note(path, follow, resolved)
        if run.trace and resolved.fake and resolved.entry:
            run.trace.paths[resolved.path] += 1
        return resolved

    def on_host(self, position: int, resolved: ResolvedPath) -> Answer:
        """Let the host answer, under the name that it knows the place by."""
        return self.changed({position: self.run.view.real_name(resolved)}) if resolved.diverted else None

    def changed(self, arguments: dict[int, int | str | bytes]) -> Step:
        """Make the same call with other numbers, paths or data at some positions."""
        return self.make(self.number, *(arguments.get(at, value) for at, value in enumerate(self.args)))

    def make(self, name: str | int, *arguments: int | str | bytes) -> Step:
        """Have the thread make a call. Paths and data are put in its memory."""
        values = []
        for value in arguments:
            values.append(value if isinstance(value, int) else (yield from self.store(value)))
        return (yield (name, *values))

    def store(self, value: str | bytes) -> Step:
        """Put data in the program's memory until the call ends. Its stack won't do: Go's are tiny."""
        data = os.fsencode(value) + b"\0" if isinstance(value, str) else value
        if not self._scratch:
            idle = self.thread.process.scratch
            mapping = ("mmap", 0, SCRATCH_BYTES, _READ_WRITE, _PRIVATE_ANONYMOUS, -1, 0)
            self._scratch = idle.pop() if idle else checked((yield mapping))
        address = self._scratch + self._scratch_used
        self._scratch_used += (len(data) + 7) & ~7
        if self._scratch_used > SCRATCH_BYTES:
            raise os_error(errno.E2BIG)
        self.thread.memory.write(address, data)
        return address

    def block(self, wait: Wait, again: bool = False) -> Steps:
        """Wait in a real call, as a held thread ignores signals. With `again`, the result is to retry."""
        self._wait = wait
        timeout = b""
        if wait.deadline is not None:
            timeout = pack("2q", *divmod(max(0, int((wait.deadline - monotonic()) * 1e9)), 10**9))
        interrupted = yield from self.make("ppoll", 0, 0, timeout or 0, 0, 0)
        self.poll()
        if self.woken:
            return None if again else self._wait_result
        self._wait = None
        wait.cancel()
        self.thread.interrupted_in_wait = bool(interrupted)
        return RESTART_OR_EINTR if interrupted else None

    def poll(self) -> bool:
        """Whether the call was blocked until now, and has its result."""
        try:
            result = self._wait.poll() if self._wait else None
        except OSError as error:
            result = -(error.errno or errno.EIO)
        if result is not None:
            self._wait, self._wait_result, self.woken = None, result, True
        return result is not None

    def end(self) -> None:
        if self._scratch:
            self.thread.process.scratch.append(self._scratch)


def signed(argument: int) -> int:
    """An argument of C type int, whose register's upper half means nothing."""
    return (argument & 0x7FFFFFFF) - (argument & 0x80000000)


def checked(result: int) -> int:
    """A step's result. Its failure becomes the program's."""
    if result < 0:
        raise os_error(-result)
    return result
