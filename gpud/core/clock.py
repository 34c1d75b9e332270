"""Waits that are stored as a time of day, and yet do not move when someone sets the clock."""

from __future__ import annotations

import json
import math
from contextlib import suppress
from dataclasses import asdict, dataclass

from gpud.core.store import Store
from gpud.host.base import Host
from gpud.host.errors import HostError


@dataclass(frozen=True)
class Mark:
    """One moment, by both clocks."""

    time: float
    monotonic: float
    boot: str

    @classmethod
    def at(cls, host: Host, time: float) -> Mark:
        return cls(time, host.monotonic() + time - host.now(), host.boot_id())

    @classmethod
    def read(cls, host: Host, path: str, subject: str = "") -> Mark | None:
        """None if it is missing or damaged, or is about something else."""
        with suppress(HostError, ValueError, TypeError, KeyError):
            stored = json.loads(host.read(path) or b"")
            mark = cls(float(stored["time"]), float(stored["monotonic"]), stored["boot"])
            if stored["subject"] == subject and math.isfinite(mark.time + mark.monotonic):
                return mark
        return None

    def write(self, host: Host, path: str, subject: str = "") -> None:
        # Without it, a wait goes by the time of day.
        with suppress(HostError):
            host.write_text(path, json.dumps({**asdict(self), "subject": subject}))

    def shift(self, host: Host) -> float | None:
        """How far the clock has been set forward since. After a reboot, no one can tell."""
        if self.boot != host.boot_id():
            return None
        shift = host.now() - host.monotonic() - (self.time - self.monotonic)
        # The two clocks are never read at quite the same moment.
        return shift if abs(shift) >= 1 else 0.0


def steady_now(store: Store) -> float:
    """The time of day as it would be, had no one set the clock since the daemon first asked."""
    host = store.host
    shift = clock_shift(store)
    if shift is None:
        Mark.at(host, host.now()).write(host, _first_asked(store))
    return host.now() - (shift or 0)


def clock_shift(store: Store) -> float | None:
    """What to add to a steady time to get the time of day. None if there is none in this boot."""
    mark = Mark.read(store.host, _first_asked(store))
    return mark.shift(store.host) if mark else None


def _first_asked(store: Store) -> str:
    return f"{store.runtime_folder}/clock.json"
