"""A moment in the past, as people type it."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from gpud.cli.exits import UsageError
from gpud.core.spec import seconds, shown

_UNITS = {
    "s": "sec|second",
    "m": "min|minute",
    "h": "hr|hour",
    "d": "day",
}
_DATES = "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"
_TIME = re.compile(
    r"(?:^|[ t_])(?P<clock>\d{1,2}:\d\d(?::\d\d)?)(?:[.]\d+)? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?$"
)


def since(text: str, now: float) -> float:
    """Without a zone, a date or a time is in this machine's."""
    words = " ".join(text.lower().replace(",", " ").split())
    if re.fullmatch(r"\d{8}", words):
        words = f"{words[:4]}-{words[4:6]}-{words[6:]}"
    with suppress(ValueError):
        return now - _duration(words)
    with suppress(ValueError, OverflowError, OSError):
        return _moment(words, datetime.fromtimestamp(now)).timestamp()
    raise UsageError(
        f"--since: {shown(text)} is neither a duration nor a date; write it like 2h, 3d, "
        'yesterday, 2026-03-01 or "2026-03-01 14:00"'
    )


def _duration(words: str) -> float:
    words = words.removeprefix("-").removesuffix("ago")
    for unit, spellings in _UNITS.items():
        words = re.sub(rf"(?<![a-z])({spellings})s?(?![a-z])", unit, words)
    words = re.sub(r"([\d.]+) ?(weeks?|w)(?![a-z])", lambda found: f"{float(found[1]) * 7}d", words)
    return seconds(words)


def _moment(words: str, now: datetime) -> datetime:
    found = _TIME.search(words)
    if found is None:
        return datetime.combine(_day(words, now.date()), time())
    pattern = "%I:%M" if found["half"] else "%H:%M"
    pattern += ":%S" * (found["clock"].count(":") - 1) + "%p" * bool(found["half"])
    clock = datetime.strptime(found["clock"] + (found["half"] or ""), pattern).time()
    if zone := found["zone"]:
        offset = "+0000" if zone.isalpha() else zone.replace(":", "").ljust(5, "0")
        clock = clock.replace(tzinfo=datetime.strptime(offset, "%z").tzinfo)
    if day := words[: found.start()].strip():
        return datetime.combine(_day(day, now.date()), clock)
    # A time alone is the last one that has passed.
    today = datetime.combine(now.date(), clock)
    return today if today.timestamp() <= now.timestamp() else today - timedelta(days=1)


def _day(words: str, today: date) -> date:
    if words in ("today", "yesterday"):
        return today - timedelta(days=words == "yesterday")
    for pattern in _DATES:
        with suppress(ValueError):
            return datetime.strptime(words, pattern).date()
        # Without a year, it is the last such day.
        for year in (today.year, today.year - 1):
            with suppress(ValueError):
                if (day := datetime.strptime(f"{words} {year}", pattern).date()) <= today:
                    return day
    raise ValueError(words)
