"""The first code of a process that Python spawns on a machine. `Sandbox.prepare` writes its arguments."""

import os
import sys

from fakekfd.errors import SandboxError
from fakekfd.live import Live
from fakekfd.sandbox.entering import Settings, enter, execute, own_environment
from fakekfd.sandbox.launch import VARIABLE_PREFIX
from fakekfd.sandbox.support import CANNOT_SANDBOX


def main() -> None:
    numbers, folder, program, *argv = sys.argv[2:]
    owner, lifeline, shares_memory, *invitation = map(int, numbers.split())
    live = Live.join(tuple(invitation))
    for descriptor in (*live.share().descriptors, lifeline):
        os.set_inheritable(descriptor, False)
    prefix = VARIABLE_PREFIX.encode()
    environment = [each.removeprefix(prefix) for each in own_environment() if each.startswith(prefix)]
    settings = Settings(
        lifeline=None if owner == os.getpid() else lifeline,  # the owner itself called exec
        shares_memory=bool(shares_memory),
    )
    try:
        enter(live, settings)
    except SandboxError as error:
        print(f"fakekfd: {error}", file=sys.stderr, flush=True)
        os._exit(CANNOT_SANDBOX)
    if not program:  # a trial
        os._exit(0)
    if folder:
        os.chdir(folder)
    execute(program, argv, environment)
