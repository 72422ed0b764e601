"""One run of the fuzzed command, and the verdict on it."""

import json
import os
import re
import signal
import subprocess
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread
from typing import NamedTuple

from fakekfd.errors import FakeKfdError
from fakekfd.kernel.truth import as_json
from fakekfd.machine import Machine
from fakekfd.profile.values import shown
from fakekfd.running import Commands

TRUTH_VARIABLE = "FAKEKFD_TRUTH"

_KEPT_LINES = 12
_LONGEST_LINE = 1 << 16
# These runtimes turn a crash into an ordinary exit status, which --allow-status must not excuse.
_CRASH_REPORT = re.compile(
    r"^Traceback \(most recent call last\)|^panic: |^thread .* panicked at|^Exception in thread "
    r"|^==\d+==ERROR: \w+Sanitizer"
)


class Failure(NamedTuple):
    kind: tuple[str, int]  # shrinking keeps to one kind, so as not to slip to another bug
    summary: str
    stdout: list[str]  # the last lines
    stderr: list[str]


class _Stream:
    """Reads as the command writes, and keeps little, so endless output fills neither memory nor disk."""

    def __init__(self, pattern: re.Pattern[str] | None) -> None:
        self.pattern = pattern
        self.matches = 0
        self.tail: deque[str] = deque(maxlen=_KEPT_LINES)

    @contextmanager
    def pipe(self) -> Iterator[int]:
        reading, writing = os.pipe()
        reader = Thread(target=self._read, args=(reading,), daemon=True)
        reader.start()
        try:
            yield writing
        finally:
            os.close(writing)
        reader.join()  # the sandbox has ended every process that held the other end

    def _read(self, descriptor: int) -> None:
        with open(descriptor, encoding="utf-8", errors="replace") as file:
            while line := file.readline(_LONGEST_LINE):
                self.tail.append(line := line.removesuffix("\n"))
                self.matches += bool(self.pattern and self.pattern.search(line))


def truth_text(machine: Machine) -> str:
    return json.dumps({"kernel": machine.kernel, **as_json(machine._state)}, indent=2) + "\n"


class Trial(NamedTuple):
    command: list[str]
    commands: Commands
    timeout: float
    statuses: frozenset[int]
    gpu_line: re.Pattern[str] | None
    truth_file: str | None

    def run(self, machine: Machine) -> Failure | None:
        stdout, stderr = _Stream(self.gpu_line), _Stream(_CRASH_REPORT)
        with stdout.pipe() as out, stderr.pipe() as err:
            status = self._status(machine, out, err)
        gpus = len(machine.gpus)
        if status is None:
            kind, summary = ("hang", 0), f"did not finish in {self.timeout:g} s"
        elif status < 0:
            kind, summary = (
                ("signal", -status),
                f"was killed by signal {-status} ({signal.strsignal(-status)})",
            )
        elif status and stderr.matches:
            kind, summary = ("crash", status), f"crashed, with exit status {status}"
        elif status not in self.statuses:
            kind, summary = ("status", status), f"exited with status {status}"
        elif self.gpu_line and stdout.matches != gpus:
            kind = ("count", int(stdout.matches > gpus))
            summary = (
                f"printed {stdout.matches} line{'s' * (stdout.matches != 1)} matching "
                f"{shown(self.gpu_line.pattern)} for {gpus} GPU{'s' * (gpus != 1)}"
            )
        else:
            return None
        return Failure(kind, summary, list(stdout.tail), list(stderr.tail))

    def _status(self, machine: Machine, stdout: int, stderr: int) -> int | None:
        """None after a hang."""
        environment = {name: value for name, value in os.environ.items() if name != TRUTH_VARIABLE}
        if self.truth_file:
            with open(self.truth_file, "w", encoding="utf-8") as file:
                file.write(truth_text(machine))
            environment[TRUTH_VARIABLE] = self.truth_file
        try:
            return machine.run(
                self.command,
                commands=self.commands,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                timeout=self.timeout,
            ).returncode
        except subprocess.TimeoutExpired:
            return None
        except OSError as error:
            hint = ". For a shell command line, write: -- sh -c '...'" if " " in self.command[0] else ""
            raise FakeKfdError(f"cannot run {shown(self.command[0])}: {error.strerror}{hint}") from None
