"""How long ago something began, whatever has been done to the time of day since."""

from __future__ import annotations

from gpud.core.clock import Mark
from gpud.host.base import Host


def mark_now(host: Host) -> Mark:
    return Mark(host.now(), host.monotonic(), host.boot_id())


def stored_mark(time: float, monotonic: float | None, boot: str) -> Mark:
    """Version 0.2.0 stored only the time of day, so that counts as from another boot."""
    return Mark(time, 0.0, "") if monotonic is None else Mark(time, monotonic, boot)


def seconds_between(earlier: Mark, now: Mark) -> float:
    """Across a boot only the time of day can tell, and it may then be negative."""
    if earlier.boot == now.boot:
        return now.monotonic - earlier.monotonic
    return now.time - earlier.time
