"""The crash reports that runtimes print: which lines explain one, and what tells it from another."""

import re
from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

_FRAMES = 8
_SANITIZER_FRAME = re.compile(r"\s+#\d+ ")
_RUNTIME_FRAME = re.compile(
    r" in (__interceptor_|__[a-z]+san_|__sanitizer)|sanitizer_common|lib[a-z]+san\.so|libc\.so"
)


class Crash(NamedTuple):
    site: str  # the same for one bug on any machine
    lines: list[str]


def _sanitizer(lines: list[str]) -> Crash:
    """The error and each stack, without the dump of shadow memory and its legend."""
    body = list(takewhile(lambda line: not line.startswith(("SUMMARY: ", "Shadow bytes")), lines))
    frames = [line for line in body if _SANITIZER_FRAME.match(line) and not _RUNTIME_FRAME.search(line)]
    error = re.sub(r"^==\d+==| (on|at) .*| \(pid=.*", "", lines[0])
    place = re.sub(r"\s+#\d+ (0x\w+ )?", "", frames[0]) if frames else ""
    noise = re.compile(rf"\s+#(?![0-{_FRAMES - 1}] )\d+ |HINT: |\s+\(longjmp|\w+Sanitizer can not provide")
    return Crash(f"{error} {place}", [line for line in body if not noise.match(line)][: 5 * _FRAMES])


def _undefined_behaviour(lines: list[str]) -> Crash:
    frames = list(takewhile(_SANITIZER_FRAME.match, lines[1:]))
    return Crash(lines[0].partition(": runtime error")[0], [lines[0], *frames[:_FRAMES]])


def _python(lines: list[str]) -> Crash:
    stack = list(takewhile(lambda line: line.startswith(" "), lines[1:]))
    starts = [index for index, line in enumerate(stack) if line.startswith('  File "')] or [0]
    exception = lines[1 + len(stack) :][:1]
    site = " ".join([*(line.partition(":")[0] for line in exception), *stack[starts[-1] :][:1]])
    return Crash(site, [lines[0], *stack[starts[-_FRAMES:][0] :], *exception])


def _go(lines: list[str]) -> Crash | None:
    """The message and the first goroutine, which is the one that failed."""
    first = next((index for index, line in enumerate(lines) if line.startswith("goroutine ")), None)
    if first is None:
        return Crash("panic", lines[:1]) if lines[0].startswith("panic: ") else None
    stack = list(takewhile(re.compile(r"goroutine |created by |\t|\S+\(.*\)$").match, lines[first:]))
    places = [line.split()[0] for line in stack if line.startswith("\t") and "/runtime/" not in line]
    return Crash("".join(places[:1]), [*lines[:first][:_FRAMES], *stack[: 1 + 2 * _FRAMES]])


def _rust(lines: list[str]) -> Crash:
    places = re.findall(r"\S+\.rs:\d+", lines[0])
    body = takewhile(lambda line: not line.startswith("note: "), lines)
    return Crash("".join(places[-1:]), list(body)[: 4 * _FRAMES])


def _java(lines: list[str]) -> Crash:
    frames = [line for line in lines if line.startswith("\tat ")]
    own = [line for line in frames if not line.startswith("\tat java.")]
    exception = re.sub(r'^Exception in thread ".*?" |:.*', "", lines[0])
    causes = [line for line in lines if line.startswith("Caused by: ")]
    return Crash(" ".join([exception, *own[:1]]), [lines[0], *frames[:_FRAMES], *causes])


def _uncaught_cpp(lines: list[str]) -> Crash:
    what = [line for line in lines[1:2] if line.startswith("  what():")]
    return Crash(lines[0] + gist("".join(what)), [lines[0], *what])


def _assertion(lines: list[str]) -> Crash:
    return Crash(lines[0], lines[:1])


# How each starts. Several runtimes turn a crash into an ordinary exit status, which must not excuse it.
_READERS: dict[str, Callable[[list[str]], Crash | None]] = {
    r"==\d+==(?:ERROR|WARNING): \w+Sanitizer:|WARNING: ThreadSanitizer:": _sanitizer,
    r"\S+:\d+:\d+: runtime error: ": _undefined_behaviour,
    r"Traceback \(most recent call last\)": _python,
    r"panic: |fatal error: ": _go,
    r"thread .* panicked at": _rust,
    r'Exception in thread (?:"|[^:]*$)': _java,
    r"terminate called ": _uncaught_cpp,
    r"\S+: \S+:\d+: .{0,500}Assertion `": _assertion,
}
START = re.compile("|".join(_READERS))


def explained(report: list[str]) -> Crash | None:
    """`report` is a line that matches START and those after it."""
    reader = next(reader for start, reader in _READERS.items() if re.match(start, report[0]))
    return reader(report)


def is_uncaught(start: str, line_before: str) -> bool:
    """A Python program may log a traceback that it has dealt with. One that ends a thread is announced."""
    return not start.startswith("Traceback") or line_before.startswith("Exception in thread ")


def gist(message: str) -> str:
    """A message without its numbers, names with digits and quotations, which vary with the machine."""
    words = re.sub(r"'[^']*'|\"[^\"]*\"", "", message).split()
    return " ".join(word for word in words if not any(map(str.isdigit, word)))
