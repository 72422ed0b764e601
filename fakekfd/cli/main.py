"""Picks the subcommand, and turns a user's mistake into one message."""

import argparse
import errno
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import NoReturn

from fakekfd import __version__
from fakekfd.errors import FakeKfdError
from fakekfd.sandbox.support import CANNOT_SANDBOX

_COMMANDS = {
    "list": ("listing", "List the bundled machines or cards."),
    "show": ("show", "Draw a machine's PCIe tree and KFD nodes, and say why each card is in or out."),
    "check": ("check", "Validate profiles."),
    "schema": ("schema", "Print the JSON Schema of profiles, for editors."),
    "render": ("render", "Write a machine's sys, proc, dev and dmesg to a directory."),
    "dmesg": ("dmesg", "Print a machine's kernel log."),
    "run": ("run", "Run any program on a machine."),
    "ctl": ("ctl", "Change a running machine, or ask how it is now."),
    "enumerate": ("enumeration", "List GPUs with the reference enumerator."),
    "import": ("importing", "Turn pasted reports or sysfs captures into a profile."),
    "capture": ("capture", "Record this host as a profile."),
    "fuzz": ("fuzz", "Search for a machine that breaks a program."),
    "completion": ("completion", "Print a script that completes fakekfd's commands in a shell."),
}

_ALLOCATIONS_TO_START = 200_000  # `run` becomes its command, so collecting garbage first only delays that
_STREAM_ERRORS = (errno.EBADF, errno.ENOSPC, errno.EFBIG, errno.EDQUOT, errno.EIO)
_EXAMPLES = """\
examples:
  fakekfd show b550-3gpu
  fakekfd run b550-3gpu -- rocminfo
  fakekfd import report.txt -o bug.toml
"""


class _RunParser(argparse.ArgumentParser):
    """Like env, `run` keeps every status below 125 for the command."""

    def error(self, message: str) -> NoReturn:
        self.exit(CANNOT_SANDBOX, f"{self.format_usage()}{self.prog}: error: {message}\n")


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    """Only the chosen command's module is imported, as start-up time is a feature."""
    layout = partial(argparse.RawDescriptionHelpFormatter, width=80)  # asking the terminal imports shutil
    parser = (_RunParser if chosen == "run" else argparse.ArgumentParser)(
        "fakekfd",
        description="Test AMD GPU software without AMD GPUs.",
        epilog=_EXAMPLES,
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=f"fakekfd {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (module_name, summary) in _COMMANDS.items():
        if name == chosen:
            module = import_module(f"fakekfd.cli.{module_name}")
            examples = f"examples:\n{module.EXAMPLES}"
            command = commands.add_parser(name, description=summary, epilog=examples, formatter_class=layout)
            command.set_defaults(main=module.main)
            module.configure(command)
        elif chosen not in _COMMANDS:
            commands.add_parser(name, help=summary)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == ["run"]:
        gc.set_threshold(_ALLOCATIONS_TO_START)
    _stand_in_for_closed_streams()
    try:
        try:
            arguments = _parser(words[0] if words else None).parse_args(words or ["--help"])
            return int(arguments.main(arguments))
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        return 141
    except (FakeKfdError, OSError) as error:
        on_a_stream = isinstance(error, OSError) and error.errno in _STREAM_ERRORS and not error.filename
        with suppress(OSError):
            print(f"fakekfd: {'cannot read or write: ' * on_a_stream}{error}", file=sys.stderr)
        return CANNOT_SANDBOX if words[:1] == ["run"] else 2
    except KeyboardInterrupt:
        return 130
    finally:
        _drop_unwritable_output()


def _stand_in_for_closed_streams() -> None:
    """Using closed input or output then fails as it should. A program that `run` starts finds them closed."""
    for name, mode, flags in (
        ("stdin", "r", os.O_WRONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_RDWR),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode))


def _drop_unwritable_output() -> None:
    """Python flushes once more at exit, which would complain again."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
