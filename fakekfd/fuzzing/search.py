"""Drives Hypothesis from the command line: no database, no files left behind."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory
from typing import NamedTuple, Protocol, TypeVar

import hypothesis
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import Unsatisfiable
from hypothesis.strategies import SearchStrategy

from fakekfd.errors import FakeKfdError
from fakekfd.fuzzing.trial import Failure, Trial
from fakekfd.machine import Machine

Example = TypeVar("Example")

_DRAWS_PER_EXAMPLE = 5  # Hypothesis repeats itself, and a repeat is not counted


class Result(NamedTuple):
    tried: int  # different machines, up to the first that failed
    smallest: tuple[Machine, Failure] | None


class Progress(Protocol):
    def tried(self) -> None: ...
    def shrinking(self) -> None: ...
    def interrupted(self) -> None: ...


class _Fails(Exception):
    pass


class _Stop(BaseException):
    """Hypothesis would take an Exception for a failure, and shrink it."""


@contextmanager
def private_storage() -> Iterator[str]:
    """A scratch folder, which also keeps Hypothesis's caches out of the user's directory."""
    with TemporaryDirectory(prefix="fakekfd-fuzz-") as folder:
        set_hypothesis_home_dir(folder)
        try:
            yield folder
        finally:
            set_hypothesis_home_dir(None)


def _explore(
    strategy: SearchStrategy[Example], visit: Callable[[Example], None], count: int, seed: int
) -> None:
    @hypothesis.seed(seed)
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=count * _DRAWS_PER_EXAMPLE,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),  # a busy host is no reason to stop
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def each(example: Example) -> None:
        try:
            visit(example)
        except FakeKfdError as error:
            raise _Stop(error) from None

    try:
        with suppress(_Fails):
            each()
    except _Stop as stop:
        if stop.args:
            raise stop.args[0] from None
    except Unsatisfiable:
        raise FakeKfdError("no machine within these bounds has a KFD node. Allow newer kernels") from None


def examples_of(strategy: SearchStrategy[str], count: int, seed: int) -> list[str]:
    found: dict[str, None] = {}

    def keep(text: str) -> None:
        found[text] = None
        if len(found) == count:
            raise _Stop

    _explore(strategy, keep, count, seed)
    return list(found)


def search(
    machines: SearchStrategy[Machine], trial: Trial, count: int, seed: int, progress: Progress
) -> Result:
    """Each machine is run once, so a command that fails only sometimes cannot derail the shrinker."""
    verdicts: dict[str, Failure | None] = {}
    result = Result(0, None)

    def visit(machine: Machine) -> None:
        nonlocal result
        profile = repr(machine.to_dict())
        if profile not in verdicts:
            if result.smallest is None and result.tried == count:
                raise _Stop
            verdicts[profile] = trial.run(machine)
            progress.tried()
            if result.smallest is None:
                result = result._replace(tried=len(verdicts))
        if not (failure := verdicts[profile]):
            return
        if result.smallest is None:
            progress.shrinking()
        elif failure.kind != result.smallest[1].kind:
            return
        result = result._replace(smallest=(machine, failure))  # Hypothesis ends on the smallest
        raise _Fails

    try:
        _explore(machines, visit, count, seed)
    except KeyboardInterrupt:
        if result.smallest is None:
            raise
        progress.interrupted()
    return result
