"""systemd's calendar expressions: when one last came round, and when it next does."""

from __future__ import annotations

import math
import time
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from gpud.core.spec import shown

_LONGEST = 200
_EARLIEST = datetime(1970, 1, 3)
_SECOND = timedelta(seconds=1)
# The library, like systemd, knows no time from the year 2200 on.
_EVERY_SECOND = range(231 * 366 * 86400)
_MOST_COMPARED = 60


class Occurrence(NamedTuple):
    time: float
    written: datetime
    """As on a clock. It orders those that summer time skips, which all come at the same time."""


@dataclass(frozen=True)
class Calendar:
    expression: str
    zone: tzinfo | None = None
    """None for the node's."""

    @classmethod
    def parse(cls, value: object) -> Calendar:
        from oncalendar import OnCalendarError

        cure = 'write it like "20:00", "Mon..Fri 08:00" or "*-*-01 06:30", in quotes'
        if not isinstance(value, str) or len(value) > _LONGEST:
            raise ValueError(f"{shown(value)} is no calendar expression; {cure}")
        words = value.split()
        zone = _zone(words[-1]) if len(words) > 1 else None
        if not zone and len(words) > 1 and ":" in words[-2] and words[-1][0].isalpha():
            cure = 'write the time last, on a 24-hour clock, or end in a zone like "Europe/Berlin"'
        calendar = cls(" ".join(words[:-1] if zone else words).title(), zone)
        try:
            first = calendar.first_after(_EARLIEST)
        except (OnCalendarError, ValueError) as error:
            cause = str(error).lower()
            raise ValueError(
                f"{shown(value)} is no calendar expression ({cause}); {cure}"
            ) from None
        if first is None:
            raise ValueError(f"{shown(value)} never comes; check its date")
        return calendar

    def __str__(self) -> str:
        return f"{self.expression} {self.zone}" if self.zone else self.expression

    def first_after(self, written: datetime) -> datetime | None:
        return _first_after(self.expression, written)

    def around(self, now: float) -> tuple[Occurrence | None, Occurrence | None]:
        """The last one up to `now`, and the first one after it."""
        # A daemon outlives a change of the node's time zone.
        time.tzset()

        def following(seconds: int) -> Occurrence | None:
            written = self.first_after(_EARLIEST + seconds * _SECOND)
            return Occurrence(self._time_of(written), written) if written else None

        def time_following(seconds: int) -> float:
            found = following(seconds)
            return found.time if found else math.inf

        # The library looks only ahead.
        edge = bisect_right(_EVERY_SECOND, now, key=time_following)
        return following(edge - 1) if edge else None, following(edge)

    def meeting(self, other: Calendar, since: datetime) -> datetime | None:
        """A time that both name, if there is one among their first few."""
        ahead, behind = self, other
        candidate = ahead.first_after(since) if self.zone == other.zone else None
        for _ in range(_MOST_COMPARED):
            answer = candidate and behind.first_after(candidate - _SECOND)
            if answer == candidate:
                return answer
            candidate, ahead, behind = answer, behind, ahead
        return None

    def _time_of(self, written: datetime) -> float:
        """A time that the clock skips comes when it does so. One that it repeats comes once."""
        while True:
            seconds = written.replace(tzinfo=self.zone).timestamp()
            if datetime.fromtimestamp(seconds, self.zone).replace(tzinfo=None) == written:
                return seconds
            written = written.replace(second=0) + 60 * _SECOND


@lru_cache(maxsize=4096)
def _first_after(expression: str, written: datetime) -> datetime | None:
    """Each pass of the daemon asks the same, until the next time has come."""
    from oncalendar import BaseIterator

    return next(BaseIterator(expression, written), None)


def _zone(name: str) -> tzinfo | None:
    if name[0].isalpha():
        from zoneinfo import ZoneInfo

        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo("UTC" if name.upper() == "UTC" else name)
    return None
