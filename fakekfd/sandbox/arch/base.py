"""What the sandbox needs to know about a CPU architecture."""

import os
from collections.abc import Mapping
from struct import Struct

from fakekfd.vfs.status import Status

Registers = tuple[int, ...]

# Results that the kernel acts on when a signal is due
RESTART_OR_EINTR, RESTART_ALWAYS, RESTART_UNLESS_HANDLED = -512, -513, -514


class Architecture:
    """Methods that take a thread's id need it to be in a ptrace stop."""

    audit: int  # the AUDIT_ARCH of its 64-bit calls
    foreign_numbers = 1 << 30  # from here on, call numbers belong to another ABI
    numbers: Mapping[str, int]  # it may lack the older calls
    page_size = os.sysconf("SC_PAGESIZE")  # the host's, which need not be the machine's

    # type bsize, five counts and the id, namelen frsize flags
    statfs = Struct("2Q48x3Q32x")
    # The middle of struct sysinfo: total and free bytes, then shared, buffers and swap
    sysinfo_memory, sysinfo_memory_at = Struct("2Q32x"), 32

    def pack_stat(self, status: Status, block_size: int) -> bytes:
        raise NotImplementedError

    def registers(self, tid: int) -> Registers:
        raise NotImplementedError

    def is_native(self, registers: Registers) -> bool:
        raise NotImplementedError

    def number(self, registers: Registers) -> int:
        """Of the call that the thread is in or has just left, or -1."""
        raise NotImplementedError

    def arguments(self, registers: Registers) -> tuple[int, ...]:
        raise NotImplementedError

    def result(self, registers: Registers) -> int:
        raise NotImplementedError

    def skip(self, tid: int, registers: Registers, result: int) -> None:
        """At a call's entry: return without making the call."""
        raise NotImplementedError

    def replace(self, tid: int, registers: Registers, request: tuple[int, ...]) -> None:
        """At a call's entry: make this one instead. A request is a number and arguments."""
        raise NotImplementedError

    def finish(self, tid: int, registers: Registers, result: int) -> None:
        """At a call's exit, or before a signal: return this from the call that had these registers."""
        raise NotImplementedError

    def repeat(self, tid: int, registers: Registers, request: tuple[int, ...]) -> None:
        """At a call's exit: step back to the instruction that had these registers, to make this call."""
        raise NotImplementedError
