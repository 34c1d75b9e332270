"""`[layouts]`, and the `layout` key that puts an entry into only some of them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import combinations
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainValidator

from gpud.config.calendars import Calendar
from gpud.core.spec import TEXTS, Entry, Finding, listed, lower_keys, shown

# The file means the same whenever it is read, so its checks start from a fixed day.
_LONG_AGO, _RECENTLY = datetime(1990, 1, 1), datetime(2024, 1, 1)
_MOST_TIMES = 32


def layout_name(value: object) -> str:
    name = str(value).strip().lower() if isinstance(value, str | int) else ""
    if isinstance(value, bool) or not re.fullmatch(r"[a-z0-9][a-z0-9._+-]{0,63}", name):
        raise ValueError(
            f"{shown(value)} is no name for a layout; use letters, digits and . _ + -, "
            'like "day" or "all-1g.10gb"'
        )
    return name


def layout_names(value: object) -> frozenset[str]:
    words = [each for item in listed(value) for each in _comma_separated(item)]
    if not words:
        raise ValueError("it names no layout; leave the key out for an entry that is in all")
    return frozenset(map(layout_name, words))


def _comma_separated(item: object) -> list[object]:
    return [*item.split(",")] if isinstance(item, str) else [item]


def _calendars(value: object) -> tuple[Calendar, ...]:
    if isinstance(value, dict):
        raise ValueError('put a name that has a dot in quotes, like "all-1g.10gb" = "08:00"')
    if not listed(value):
        raise ValueError('it has no time; write one, like "20:00"')
    return tuple(map(Calendar.parse, listed(value)))


def _by_name(value: object) -> object:
    if not isinstance(value, dict):
        raise ValueError('write a table, like { day = "Mon..Fri 08:00", night = "20:00" }')
    return {layout_name(name): times for name, times in lower_keys(value).items()}


_Times = Annotated[tuple[Calendar, ...], PlainValidator(_calendars), TEXTS]


class Layouts(Entry):
    """Which layout is due, unless `gpud switch` has chosen one."""

    section = "layouts"
    single = True

    default: Annotated[str, BeforeValidator(layout_name)] | None = Field(
        default=None, description="The layout where no schedule says otherwise"
    )
    schedule: Annotated[dict[str, _Times], BeforeValidator(_by_name)] = Field(
        default={}, description="When each layout begins, as systemd calendar expressions"
    )

    @property
    def names(self) -> frozenset[str]:
        return frozenset(filter(None, [self.default, *self.schedule]))

    @property
    def times(self) -> list[tuple[str, Calendar]]:
        return [(name, each) for name in sorted(self.schedule) for each in self.schedule[name]]

    def findings(self) -> Iterator[Finding]:
        if len(self.times) > _MOST_TIMES:
            cure = 'join some, as in "Mon,Wed 08,14:00"'
            yield Finding("schedule", f"it has more than {_MOST_TIMES} times; {cure}")
            return
        for (one, first), (other, second) in combinations(self.times, 2):
            if one != other and (both := first.meeting(second, _RECENTLY)):
                yield Finding(
                    "schedule",
                    f"{one} and {other} both begin on {both:%a %Y-%m-%d at %H:%M}; neither takes "
                    "precedence, so move one by a minute",
                )
                return
        firsts = [calendar.first_after(_LONG_AGO) for _, calendar in self.times]
        if not self.default and not any(each and each < _RECENTLY for each in firsts):
            until = " until the schedule begins" if self.schedule else ""
            yield Finding("default", f"it is missing; name the layout that holds{until}")
        elif len(self.schedule) == 1:
            (name,) = self.schedule
            message = f"once {name} has begun, nothing ends it; give another layout a time too"
            yield Finding("schedule", message, fatal=False)

    def at(self, now: float) -> tuple[str, bool]:
        """The layout that is due, and whether that is by the schedule."""
        begun = [(last, name) for name, each in self.times if (last := each.around(now)[0])]
        if begun:
            return max(begun)[1], True
        return self.default or min(self.names), False

    def next_after(self, now: float, current: str) -> tuple[str, float] | None:
        """When the schedule next names another layout."""
        others = [(name, each.around(now)[1]) for name, each in self.times if name != current]
        coming = min(((when, name) for name, when in others if when), default=None)
        return coming and (coming[1], coming[0].time)
