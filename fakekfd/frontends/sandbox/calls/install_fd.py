"""Gives a thread a descriptor for an OpenFile, at a number where the filter sees its calls."""

import errno
import fcntl
import os
from _socket import AF_UNIX, MSG_CMSG_CLOEXEC, MSG_DONTWAIT, SCM_RIGHTS, SOCK_DGRAM, SOL_SOCKET, socket
from contextlib import closing
from itertools import chain
from struct import Struct, pack, unpack

from fakekfd.errors import os_error
from fakekfd.frontends.sandbox import seccomp
from fakekfd.frontends.sandbox.call import Answer, Call, Step, checked, signed
from fakekfd.frontends.sandbox.procfs import link_of
from fakekfd.frontends.sandbox.ptrace import copy_descriptor
from fakekfd.frontends.sandbox.seccomp import CLOSE_WATCHED, STANDARD_STREAMS, WATCHED
from fakekfd.frontends.sandbox.view import AT_FDCWD
from fakekfd.hostos import MFD_ALLOW_SEALING, MFD_CLOEXEC, anonymous_file
from fakekfd.linux.vfs.files import OpenFile
from fakekfd.linux.vfs.seals import prepare_backing

# The calls that are held on watched descriptors, with the positions of those.
ON_WATCHED: seccomp.Positions = {
    **dict.fromkeys(("read", "write", "pread", "pwrite", "readv", "writev", "preadv", "pwritev"), (0,)),
    **dict.fromkeys(("preadv2", "pwritev2", "lseek", "ftruncate", "fsync", "fdatasync", "ioctl"), (0,)),
    **dict.fromkeys(("dup", "dup2", "dup3", "fcntl", "close", "select", "pselect6"), (0,)),
    **dict.fromkeys(("splice", "copy_file_range"), (0, 2)),
    **dict.fromkeys(("flock", "fallocate"), (0,)),
    "sendfile": (0, 1),
    "epoll_ctl": (2,),
    "mmap": (4,),
}

_MESSAGE = Struct("32x2Q8x")  # struct msghdr, with only its control buffer
_RIGHTS = Struct("16xi4x")  # a struct cmsghdr with one descriptor
_CROWDED = WATCHED.start // 2  # a process with this many descriptors may reach the watched ones by itself
# A process can have only some hundred filters, so above the busiest descriptors one serves many.
_BUSIEST, _BLOCK = 16, 64


def give(call: Call, file: OpenFile, close_on_exec: bool) -> Answer:
    if call.listener and not file.streams:
        number = _free_number(call, file, 0) if file.watched else None
        if number or not file.watched:
            name = call.run.backing_fds.new_name()
            backing_fd = anonymous_file(name, sealable=True)
            try:
                prepare_backing(file, backing_fd)
                call.run.backing_fds.add(file, name)
                if call.listener.reply_with_descriptor(backing_fd, number, close_on_exec):
                    call.listener = None
                    return 0
            finally:
                os.close(backing_fd)
    return give_by_steps(call, file, close_on_exec)


def give_copy(call: Call, file: OpenFile, lowest: int, close_on_exec: bool) -> Answer:
    """dup. The copy must share the kernel's open file, as programs compare descriptors with kcmp."""
    if call.listener and (number := _free_number(call, file, lowest)):
        backing_fd = _borrow(call.thread.process.pid, signed(call.args[0]))
        if backing_fd >= 0:
            try:
                if call.listener.reply_with_descriptor(backing_fd, number, close_on_exec):
                    call.listener = None
                    return 0
            finally:
                os.close(backing_fd)
    return placed(call, file, call.changed({}), close_on_exec)


def give_by_steps(call: Call, file: OpenFile, close_on_exec: bool) -> Step:
    making = new_pipe(call, file, close_on_exec) if file.streams else _new_nameless(call, file, close_on_exec)
    return placed(call, file, making, close_on_exec)


def placed(call: Call, file: OpenFile, making: Step, close_on_exec: bool, movable: bool = True) -> Step:
    """Make a descriptor, and move it into the watched range or, failing that, add a filter."""
    process = call.thread.process
    process.placing += 1
    try:
        descriptor = checked((yield from making))
        if not file.watched:
            return descriptor
        numbers = _numbers_for(file)
        # Whoever closes a standard stream and opens a file counts on getting that number.
        if movable and STANDARD_STREAMS.stop <= descriptor < numbers.start:
            command = fcntl.F_DUPFD_CLOEXEC if close_on_exec else fcntl.F_DUPFD
            moved = yield "fcntl", descriptor, command, numbers.start
            if moved >= 0:
                descriptor, spare = (moved, descriptor) if moved in numbers else (descriptor, moved)
                yield "close", spare
        if descriptor not in WATCHED:
            yield from _add_filter(call, descriptor)
        return descriptor
    finally:
        process.placing -= 1


def hand_over(call: Call, own: int) -> Step:
    """Give the thread a descriptor of one of the supervisor's files, for a step to use and close."""
    if not call.run.view.container(call.thread):
        flags = os.O_RDWR | os.O_CLOEXEC
        return checked((yield from call.make("openat", AT_FDCWD, f"/proc/{os.getpid()}/fd/{own}", flags)))
    # A container's /proc does not show the supervisor, so the descriptor goes over a socket.
    memory, address = call.thread.memory, (yield from call.store(bytes(_RIGHTS.size)))
    checked((yield "socketpair", AF_UNIX, SOCK_DGRAM | os.O_CLOEXEC, 0, address))
    ends = unpack("2i", memory.read(address, 8))
    if (borrowed := _borrow(call.thread.process.pid, ends[0])) >= 0:
        with closing(socket(fileno=borrowed)) as sender:
            sender.sendmsg([b""], [(SOL_SOCKET, SCM_RIGHTS, pack("i", own))])
    message = _MESSAGE.pack(address, _RIGHTS.size)
    result = yield from call.make("recvmsg", ends[1], message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC)
    for end in ends:
        yield "close", end
    checked(result)
    return int(_RIGHTS.unpack(memory.read(address, _RIGHTS.size))[0])


def new_pipe(call: Call, file: OpenFile, close_on_exec: bool) -> Step:
    address = yield from call.store(bytes(8))
    checked((yield "pipe2", address, os.O_NONBLOCK | os.O_CLOEXEC * close_on_exec))
    reader, writer = unpack("2i", call.thread.memory.read(address, 8))
    call.run.backing_fds.add_pipe(file, call.thread.tid, reader)
    yield "close", writer
    return int(reader)


def _new_nameless(call: Call, file: OpenFile, close_on_exec: bool) -> Step:
    name = call.run.backing_fds.new_name()
    flags = MFD_CLOEXEC * close_on_exec | MFD_ALLOW_SEALING
    descriptor = checked((yield from call.make("memfd_create", name, flags)))
    call.run.backing_fds.add(file, name)
    backing_fd = os.open(f"/proc/{call.thread.tid}/fd/{descriptor}", os.O_RDWR)
    try:
        prepare_backing(file, backing_fd)
    finally:
        os.close(backing_fd)
    return descriptor


def _borrow(pid: int, descriptor: int) -> int:
    """A copy of a process's descriptor, or -1."""
    try:
        return copy_descriptor(pid, descriptor)
    except OSError:
        return -1


def _numbers_for(file: OpenFile) -> range:
    return CLOSE_WATCHED if file.prompt_release or file.streams else seccomp.GIVEN


def _free_number(call: Call, file: OpenFile, lowest: int) -> int | None:
    """One that no other thread can take meanwhile, since a reply replaces whatever is there."""
    tid, process = call.thread.tid, call.thread.process
    if not process.has_standard_streams:
        process.has_standard_streams = all(link_of(tid, number) for number in STANDARD_STREAMS)
    if not process.has_standard_streams or process.placing:
        return None
    if len(process.threads) > 1 and link_of(tid, _CROWDED):
        return None
    numbers, last = _numbers_for(file), process.last_given
    # Each look costs, and the latest file has most likely been closed again.
    likely = range(last, CLOSE_WATCHED.start) if last in numbers else ()
    for number in chain(likely, numbers):
        if number >= lowest and not link_of(tid, number):
            process.last_given = number
            return number
    return None


def _add_filter(call: Call, descriptor: int) -> Step:
    first = descriptor if descriptor < _BUSIEST else max(_BUSIEST, descriptor - descriptor % _BLOCK)
    block = range(first, first + 1 if first < _BUSIEST else (first // _BLOCK + 1) * _BLOCK)
    if block not in call.thread.process.filters:
        instructions = seccomp.descriptor_filter(ON_WATCHED, block)
        address = yield from call.store(instructions)
        program = seccomp.PROGRAM.pack(len(instructions) // seccomp.INSTRUCTION.size, address)
        if failure := (
            yield from call.make("seccomp", seccomp.SET_MODE_FILTER, seccomp.ALL_THREADS, program)
        ):
            yield "close", descriptor  # unwatched, it would give wrong answers
            raise os_error(-failure if failure < 0 else errno.EMFILE)
        call.thread.process.filters.add(block)
        call.run.backing_fds.may_be_anywhere = True
    return descriptor
