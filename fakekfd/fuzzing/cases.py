"""What the fuzzer tries: a machine, and the faults done to it, kept apart so that each can shrink."""

from collections.abc import Sequence
from typing import NamedTuple

from hypothesis import strategies as st

from fakekfd.machine import Machine
from fakekfd.strategies.card_tables import Table
from fakekfd.strategies.damage import Fault, aimed, fault_lists
from fakekfd.strategies.drawing import built


class Case(NamedTuple):
    base: Machine
    faults: tuple[Fault, ...]
    table: Table  # the profile of both together


def case_of(base: Machine, faults: Sequence[Fault] = ()) -> Case:
    table = base.to_dict()
    hits = aimed(base, faults) if faults else []
    if hits:
        table["override"] = [*table.get("override", ()), *(override for _, override in hits)]
    return Case(base, tuple(fault for fault, _ in hits), table)


def cases(machines: st.SearchStrategy[Machine], *, damage: bool) -> st.SearchStrategy[Case]:
    return built(case_of, machines, fault_lists() if damage else st.just(()))
