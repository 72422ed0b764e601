"""`fakekfd run`: this process goes onto the machine and becomes the command."""

import argparse
import os
import sys

from fakekfd import commands
from fakekfd.cli.options import add_profile_options, chosen_machine
from fakekfd.live import Live
from fakekfd.sandbox import support
from fakekfd.tree.own import TRUTH, TRUTH_VARIABLE

EXAMPLES = """\
  fakekfd run b550-3gpu -- rocminfo
  fakekfd run mi300x-8 --trace -- ./my-detector --verbose
  fakekfd run bug.toml --kernel 6.12 -- bash
  fakekfd run mi300x-8 --control rig -- ./daemon

The exit status is the command's own; 125 if fakekfd fails, 126 if the command
cannot be run, and 127 if it is not found.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s PROFILE [options] -- COMMAND..."
    add_profile_options(parser)
    parser.add_argument(
        "--trace",
        action="store_true",
        help="afterwards, list the commands, fake paths and ioctls that were used, the missing ones first",
    )
    parser.add_argument(
        "--commands",
        default="auto",
        metavar="|".join(commands.MODES),
        help="which rocminfo, clinfo and dmesg exist; auto, the default, adds stand-ins for missing ones",
    )
    parser.add_argument(
        "--control",
        metavar="PATH",
        help="make a socket here, through which `fakekfd ctl` changes the machine",
    )
    # PARSER takes one word and all that follow it as they are, the command's own `--` included.
    parser.add_argument(
        "command", nargs=argparse.PARSER, metavar="COMMAND", help="a program and its arguments"
    )


def main(arguments: argparse.Namespace) -> int:
    """Never returns, so call it only in a process of its own."""
    command = arguments.command[1:] if arguments.command[0] == "--" else arguments.command
    machine = chosen_machine(arguments)
    state = machine._state
    live = Live(state, commands.programs(arguments.commands, state))
    support.check()
    added = {TRUTH_VARIABLE: TRUTH, **dict(state.profile.document.environment)}
    if arguments.commands == "auto" and os.path.basename(command[0]) == "rocminfo":
        from fakekfd.commands.installed import too_old

        if warning := too_old(command[0], [gpu.gfx for gpu in machine.gpus], {**added, **os.environ}):
            print(f"fakekfd: {warning}", file=sys.stderr, flush=True)
    from fakekfd.sandbox import entering

    environment = entering.own_environment()
    environment += [f"{name}={value}".encode() for name, value in added.items() if name not in os.environ]
    if os.getpid() == 1:
        entering.step_aside_as_init()
    control = None
    if arguments.control is not None:
        from fakekfd.sandbox.listening import ControlSocket

        control = ControlSocket(arguments.control)
    try:
        entering.enter(live, entering.Settings(trace=arguments.trace, service=control))
    except BaseException:
        if control:
            control.stop()
        raise
    entering.execute(command[0], command, environment)
