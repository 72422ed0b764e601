"""RunningMachine: a machine that is switched on, and can change while code watches it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TYPE_CHECKING, Any, Literal, get_args

from fakekfd.commands import programs
from fakekfd.errors import ChangeError, FakeKfdError
from fakekfd.kernel import truth
from fakekfd.kernel.log import dmesg_text
from fakekfd.kernel.state import Change, State
from fakekfd.live import Live
from fakekfd.profile.reading import copied
from fakekfd.profile.values import Choice, Integer, Invalid, Kind, shown
from fakekfd.unfaked import real_filesystem

if TYPE_CHECKING:
    from subprocess import CompletedProcess

    from fakekfd.sandbox.launch import Sandbox
    from fakekfd.sandbox.spawning import Launch

Commands = Literal["auto", "real", "bundled", "none"]
Subprocesses = Literal["sandbox", "real", "refuse"]


class Observable:
    """What can be asked of a machine, running or not."""

    __slots__ = ()

    @property
    def _state(self) -> State:
        raise NotImplementedError

    @property
    def gpus(self) -> list[truth.Gpu]:
        """The ground truth, in node order: what a correct enumerator finds."""
        return truth.gpus(self._state)

    @property
    def skipped(self) -> list[truth.Skipped]:
        """AMD cards that have no KFD node, each with the reason."""
        return truth.skipped(self._state)

    @property
    def denied(self) -> list[truth.Gpu]:
        """GPUs that a device cgroup keeps from this container."""
        return truth.denied(self._state)

    @property
    def dmesg(self) -> str:
        """The kernel log, as `dmesg` prints it."""
        return dmesg_text(self._state.log)

    @property
    def kernel(self) -> str:
        """What `uname -r` prints."""
        return self._state.release


class Changes:
    """What can happen to a running machine. A card is named by its PCI address."""

    def _happen(self, change: Change) -> None:
        raise NotImplementedError

    def _change(self, name: str, /, **arguments: object) -> None:
        try:
            plain = {key: copied(value) for key, value in arguments.items()}
        except Invalid as error:
            raise ChangeError(str(error)) from None
        with real_filesystem():
            self._happen(Change(name, plain))

    def unplug(self, pci: str) -> None:
        """Pull a card out. Later nodes move down."""
        self._change("unplug", pci=pci)

    def plug(self, pci: str, **card: object) -> None:
        """Put back the card that was there or, given a `[[card]]`'s keys, a new one. Its nodes go last."""
        self._change("plug", pci=pci, **card)

    def repartition(self, pci: str, mode: str) -> None:
        """Switch to spx, dpx, tpx, qpx or cpx. Unlike a write to sysfs, it works while /dev/kfd is open."""
        self._change("repartition", pci=pci, mode=mode)

    def unload_driver(self) -> None:
        """Remove the amdgpu module, and with it KFD and its cards' DRM devices."""
        self._change("unload_driver")

    def load_driver(self) -> None:
        self._change("load_driver")

    def hang(self, pci: str) -> None:
        """A job times out and recovery begins: until `reset`, sensors fail and /dev/kfd cannot be opened."""
        self._change("hang", pci=pci)

    def reset(self, pci: str) -> None:
        self._change("reset", pci=pci)

    def ecc_error(
        self, pci: str, *, correctable: int = 0, uncorrectable: int = 0, block: str = "umc"
    ) -> None:
        """Count errors in umc (memory), gfx, sdma or mmhub; with no count, one correctable error."""
        self._change("ecc_error", pci=pci, correctable=correctable, uncorrectable=uncorrectable, block=block)

    def set_sensors(self, pci: str, **readings: int | str) -> None:
        """Takes the keys of a card's `sensors`: temperature, power, busy_percent, fan_percent, vram_used."""
        self._change("set_sensors", pci=pci, **readings)

    def restrict(self, **access: object) -> None:
        """Takes the keys of `[access]`, such as gpus=[0, 1] or render_group=False. gpus=None grants all."""
        self._change("restrict", **access)


class ScheduledChanges(Changes):
    def __init__(self, schedule: Callable[[Change], None]) -> None:
        self._schedule = schedule

    def _happen(self, change: Change) -> None:
        self._schedule(change)


class RunningMachine(Observable, Changes):
    """What `patch()` and the `kfd` fixture give. Changes are seen at once, also by running programs."""

    def __init__(self, live: Live) -> None:
        self._live = live
        self._started_sandbox: Sandbox | None = None
        self._on = True
        self._is_patched = False

    @property
    def _state(self) -> State:
        return self._live.state

    @property
    def missed(self) -> list[str]:
        """Paths and ioctls that were asked for and that the fake lacks."""
        return self._live.missed

    def run(self, args: str | Sequence[str | os.PathLike[str]], **options: Any) -> CompletedProcess[Any]:
        """Run a program on this machine. Takes and returns what `subprocess.run` does."""
        with real_filesystem():
            return self._sandbox().run(args, **options)

    def on_read(self, path: str | os.PathLike[str], nth: int = 1) -> Changes:
        """Changes made through the result happen just before the nth read or listing of the path from now."""
        found = self._live.tree.resolve(os.path.abspath(path))
        if found.entry is None:
            raise ChangeError(f"{shown(os.fspath(path))} is not a file or folder of the fake machine")
        nth = _parsed("nth", Integer(1, 1 << 31), nth)

        def schedule(change: Change) -> None:
            self._live.change("schedule", path=found.path, nth=nth, **change._asdict())

        return ScheduledChanges(schedule)

    def _happen(self, change: Change) -> None:
        self._live.apply(change)

    def _sandbox(self) -> Sandbox:
        if not self._on:
            raise FakeKfdError("this machine was switched off when its `with` block ended")
        if self._started_sandbox is None:
            from fakekfd.sandbox.launch import Sandbox

            self._started_sandbox = Sandbox(self._live, shares_memory=self._is_patched)
        return self._started_sandbox

    def _patched(self, subprocesses: Subprocesses) -> AbstractContextManager[None]:
        with real_filesystem():
            from fakekfd.inprocess.patching import patched

        self._is_patched = True

        def prepare(*args: Any) -> Launch:
            return self._sandbox().prepare(*args)

        return patched(
            self._live, subprocesses=_option("subprocesses", Subprocesses, subprocesses), prepare=prepare
        )

    def __repr__(self) -> str:
        return f"<RunningMachine: Linux {self.kernel}, GPUs at {[gpu.pci for gpu in self.gpus]}>"


@contextmanager
def switched_on(state: State, commands: Commands, search_path: str | None = None) -> Iterator[RunningMachine]:
    with real_filesystem():
        live = Live(state, programs(_option("commands", Commands, commands), state, search_path))
    running = RunningMachine(live)
    try:
        yield running
    finally:
        running._on = False
        with real_filesystem(), closing(live):
            if running._started_sandbox:
                running._started_sandbox.close()


def _option(name: str, literal: object, value: str) -> str:
    chosen: str = _parsed(name, Choice(*get_args(literal)), value, FakeKfdError)
    return chosen


def _parsed(name: str, kind: Kind, value: object, error_class: type[FakeKfdError] = ChangeError) -> Any:
    try:
        return kind.parse(value)
    except Invalid as error:
        raise error_class(str(error.under(name))) from None
