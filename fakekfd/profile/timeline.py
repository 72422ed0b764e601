"""An `[[event]]`: when it happens. What it does is checked against the booted machine, in `control`."""

import re
from typing import Annotated, Any, NamedTuple

from fakekfd.profile.values import Integer, Invalid, JsonSchema, Kind, Table, Text, shown

_SECONDS = {"ms": 0.001, "": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


class Duration(Kind):
    """In seconds, which a bare number is too."""

    LONGEST = 365 * 24 * 3600

    def parse(self, value: object) -> float:
        seconds = value
        if isinstance(value, str):
            match = re.fullmatch(
                r"([0-9]{1,12}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})\s*([a-z]*)", value.strip().lower()
            )
            if match and match[2] in _SECONDS:
                seconds = round(float(match[1]) * _SECONDS[match[2]], 9)
        if isinstance(seconds, bool) or not (
            isinstance(seconds, int | float) and 0 <= seconds <= self.LONGEST
        ):
            raise Invalid(f'{shown(value)} is not a time up to a year, such as "2s", "250ms" or "1.5min"')
        return float(seconds)

    def json_schema(self) -> JsonSchema:
        return {"type": ["string", "number"], "examples": ["2s", "250ms"]}


class Cue(NamedTuple):
    """The keys that every event has."""

    do: Annotated[str, Text(64), 'A verb of `fakekfd ctl`, as in do = "hang". Other keys are its arguments.']
    at: Annotated[float | None, Duration(), "How long after the machine is switched on."] = None
    on_read: Annotated[str | None, Text(400), "Just before this file is read, or this folder listed."] = None
    nth: Annotated[int, Integer(1, 1 << 31), "With `on_read`: which read."] = 1


class Event(NamedTuple):
    cue: Cue
    arguments: dict[str, Any]


class EventTable(Kind):
    def __init__(self) -> None:
        self.keys = Table(Cue)

    def parse(self, value: object) -> Event:
        if not isinstance(value, dict):
            raise Invalid(f"{shown(value)} is not a table of keys, such as `at` and `do`")
        cue = self.keys.parse({key: item for key, item in value.items() if key in Cue._fields})
        if (cue.at is None) == (cue.on_read is None):
            raise Invalid('give either a time, as in at = "2s", or a path as `on_read`')
        if "nth" in value and cue.on_read is None:
            raise Invalid("this key goes with `on_read`, not with `at`", "nth")
        return Event(cue, {key: item for key, item in value.items() if key not in Cue._fields})

    def json_schema(self) -> JsonSchema:
        return {**self.keys.json_schema(), "additionalProperties": True}
