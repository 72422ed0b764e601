"""This process goes onto a machine, and becomes a command."""

import os
import sys
from typing import NoReturn

from fakekfd.commands import programs
from fakekfd.kernel.state import State
from fakekfd.live import Live
from fakekfd.sandbox import support
from fakekfd.tree.own import TRUTH, TRUTH_VARIABLE


def become(
    state: State,
    command: list[str],
    commands: str = "auto",
    trace: bool = False,
    control_path: str | None = None,
) -> NoReturn:
    live = Live(state, programs(commands, state))
    support.check()
    added = {TRUTH_VARIABLE: TRUTH, **dict(state.profile.document.environment)}
    if commands == "auto" and os.path.basename(command[0]) == "rocminfo":
        from fakekfd.commands.installed import too_old
        from fakekfd.kernel.truth import gpus

        if warning := too_old(command[0], [gpu.gfx for gpu in gpus(state)], {**added, **os.environ}):
            print(f"fakekfd: {warning}", file=sys.stderr, flush=True)
    from fakekfd.sandbox import entering

    environment = entering.own_environment()
    environment += [f"{name}={value}".encode() for name, value in added.items() if name not in os.environ]
    if os.getpid() == 1:
        entering.step_aside_as_init()
    control = None
    if control_path is not None:
        from fakekfd.sandbox.listening import ControlSocket

        control = ControlSocket(control_path)
    try:
        entering.enter(live, entering.Settings(trace=trace, service=control))
    except BaseException:
        if control:
            control.stop()
        raise
    entering.execute(command[0], command, environment)
