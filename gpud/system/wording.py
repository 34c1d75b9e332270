"""Phrases that the kinds' messages share."""

from __future__ import annotations

from collections.abc import Iterable


def abridged(items: Iterable[object], most: int = 8, separator: str = ", ") -> str:
    names = [*map(str, items)]
    if len(names) > most:
        names[most:] = [f"and {len(names) - most} more"]
    return separator.join(names)
