"""Carries over what went wrong, and tells whether the machine shows it."""

from collections.abc import Iterator
from typing import NamedTuple

from fakekfd.importers.findings import Fate
from fakekfd.importers.inference.evidence import Evidence, fate_fits
from fakekfd.importers.inference.sketch import Sketch

_ACCESS = {"EACCES": ("access", "render_group"), "ENOENT": ("access", "kfd")}


class Symptom(NamedTuple):
    what: str
    reproduced: bool


def add_symptoms(sketch: Sketch, evidence: Evidence) -> list[Symptom]:
    return [*_of_cards(sketch, evidence), *_of_opening(sketch, evidence)]


def _of_cards(sketch: Sketch, evidence: Evidence) -> Iterator[Symptom]:
    state = sketch.boot()
    for placed in evidence.placed(state):
        card = placed.entry.card
        if placed.entry.hardware.gfx and card.fate not in (None, Fate.ADDED):
            yield Symptom(f"{card} is {card.fate.value}", fate_fits(placed, state))


def _of_opening(sketch: Sketch, evidence: Evidence) -> Iterator[Symptom]:
    error = evidence.findings.open_error
    if error in _ACCESS:
        sketch.put(_ACCESS[error], False, f"inferred: opening /dev/kfd gave {error}")
    if error:
        yield Symptom(f"opening /dev/kfd fails with {error}", error in _ACCESS)
