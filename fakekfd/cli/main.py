"""Picks the subcommand, and turns a user's mistake into one message."""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import NoReturn

from fakekfd import __version__
from fakekfd.errors import FakeKfdError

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

_RUN_FAILED = 125
_EXAMPLES = """\
examples:
  fakekfd show b550-3gpu
  fakekfd run b550-3gpu -- rocminfo
  fakekfd import report.txt -o bug.toml
"""


class _RunParser(argparse.ArgumentParser):
    """Like env, `run` keeps every status below 125 for the command."""

    def error(self, message: str) -> NoReturn:
        self.exit(_RUN_FAILED, f"{self.format_usage()}{self.prog}: error: {message}\n")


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
            command.set_defaults(main=module.main, error_status=_RUN_FAILED if name == "run" else 2)
            module.configure(command)
        elif chosen not in _COMMANDS:
            commands.add_parser(name, help=summary)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = _parser(words[0] if words else None).parse_args(words or ["--help"])
    try:
        status: int = arguments.main(arguments)
        sys.stdout.flush()
    except FakeKfdError as error:
        print(f"fakekfd: {error}", file=sys.stderr)
        return int(arguments.error_status)
    except BrokenPipeError:
        # Python flushes once more at exit, which would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return status
