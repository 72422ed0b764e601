"""Moves a process that is in a sandbox already onto another machine.

A thread can have only one tracer, and its filters only one listener. So the supervisor that it has joins the
new machine's journal, and answers for both machines. The process asks with prctl, twice: for a socket to send
its descriptors to, and then for the move.
"""

import ctypes
import errno
import fcntl
import os
import pickle
import socket
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_long
from functools import partial
from struct import Struct

from fakekfd.errors import SandboxError
from fakekfd.frontends.sandbox import ptrace
from fakekfd.frontends.sandbox.call import Answer, Call, Run, Shared
from fakekfd.frontends.sandbox.job import Job, Poller, Settings
from fakekfd.frontends.sandbox.messages import Messenger
from fakekfd.frontends.sandbox.seccomp import PR_NEST
from fakekfd.linux.fs.dev_fakekfd import machine_variables
from fakekfd.linux.live import Live

_CONNECT, _MOVE = 1, 2
_MOST_DESCRIPTORS = 64
_LONGEST_MESSAGE = 1 << 17
_STDERR = 2
_LOCK = Struct("2h2qi4x")  # struct flock
_WRITERS_LOCK = _LOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0)


def move(live: Live, settings: Settings) -> dict[str, str]:
    """Returns the variables that belong to the machine which this process has left."""
    join_token, journal = live.join_token(), live.share().descriptors
    sent = [*journal, *(each for service in settings.services for each in service.descriptors)]
    if settings.lifeline is not None:
        sent.append(settings.lifeline)
    with suppress(OSError):  # it is closed
        os.fstat(_STDERR)
        sent.append(_STDERR)
    message = pickle.dumps((join_token[: -len(journal)], len(journal), settings))
    reply = ctypes.create_string_buffer(_LONGEST_MESSAGE)
    with _named_socket() as channel:
        channel.connect(_address(_ask(_CONNECT, _name(channel))))
        socket.send_fds(channel, [message], sent)
        _ask(_MOVE, ctypes.addressof(reply))
    if attach := getattr(ptrace.libc, "fakekfd_attach", None):  # the shim still has the outer machine's table
        attach()
    return dict(pickle.loads(reply.raw))


def _ask(request: int, argument: int) -> int:
    result = int(ptrace.libc.prctl(PR_NEST, c_long(request), c_long(argument), None, None))
    if result < 0:
        raise SandboxError(
            f"the outer sandbox cannot take on another machine ({ptrace.last_error().strerror}). "
            "Both must be the same version of fakekfd, in the same network namespace"
        )
    return result


def _named_socket() -> socket.socket:
    """Linux gives it an abstract name of five hexadecimal digits."""
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    channel.bind("")
    return channel


def _name(channel: socket.socket) -> int:
    return int(channel.getsockname()[1:], 16)


def _address(name: int) -> bytes:
    return b"\0%05x" % name


class Host:
    """The supervisor's side."""

    def __init__(
        self, poller: Poller, shared: Shared, jobs: dict[Run, Job], serve_only: Callable[[int], None]
    ) -> None:
        self._serve_only = serve_only
        self._poller = poller
        self._shared = shared
        self._jobs = jobs
        self._channels: dict[int, socket.socket] = {}  # by the thread that will send

    def answer(self, call: Call) -> Answer:
        request, argument = call.args[1:3]
        if request == _CONNECT:
            channel = self._channels[call.thread.tid] = _named_socket()
            channel.connect(_address(argument))  # now nobody else can send to it
            channel.setblocking(False)
            return _name(channel)
        if request != _MOVE or call.thread.tid not in self._channels:
            return -errno.EINVAL
        with self._channels.pop(call.thread.tid) as channel:
            message, descriptors, _, sender = socket.recv_fds(channel, _LONGEST_MESSAGE, _MOST_DESCRIPTORS)
            if sender != channel.getpeername():
                return -errno.EPERM
        call.thread.memory.write(argument, pickle.dumps(machine_variables(call.run.live.state)))
        self._move(call, self._job(call.run, message, descriptors))
        return 0

    def _job(self, outer: Run, message: bytes, descriptors: list[int]) -> Job:
        settings: Settings
        snapshot, journal_size, settings = pickle.loads(message)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        journal, rest = descriptors[:journal_size], iter(descriptors[journal_size:])
        for service in settings.services:
            service.descriptors = tuple(next(rest) for _ in service.descriptors)
        if settings.lifeline is not None:
            settings = settings._replace(lifeline=next(rest))
        messenger = Messenger(next(rest, -1), settings.holds_pipes)
        job = Job(self._shared, self._joined(snapshot, journal), settings, messenger, self._jobs[outer])
        self._jobs[job.run] = job
        return job

    def _joined(self, snapshot: tuple[int, ...], journal: list[int]) -> Live:
        """Runs on one machine share a Live: a process has one set of locks on a journal."""
        for run in self._jobs:
            if run.live.journal and os.path.sameopenfile(run.live.journal.descriptors[0], journal[0]):
                run.live.journal.descriptors += tuple(journal)  # closing them now would drop those locks
                return run.live
        live = Live.join((*snapshot, *journal))
        live.share().lock = partial(self._lock, journal[0])  # type: ignore[method-assign]
        return live

    def _lock(self, journal: int) -> None:
        """Journal.lock. Its holder may be in this sandbox, and need its calls answered to go on."""
        while True:
            with suppress(BlockingIOError, PermissionError):
                fcntl.fcntl(journal, fcntl.F_SETLK, _WRITERS_LOCK)
                return
            kind, *_, holder = _LOCK.unpack(fcntl.fcntl(journal, fcntl.F_GETLK, _WRITERS_LOCK))
            if kind != fcntl.F_UNLCK:
                self._serve_only(holder)

    def _move(self, call: Call, job: Job) -> None:
        outer, run, process = call.run, job.run, call.thread.process
        process.end()
        for tid in process.threads:
            thread = run.threads[tid] = outer.threads.pop(tid)
            thread.cpus, thread.memory_policy = None, (0, 0)
            self._shared.runs[tid] = run
        outer.note_exit()
        job.start(self._poller, process.pid)
