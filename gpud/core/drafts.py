"""What a kind's `export` gives: tables for cluster.toml, and what it cannot put into one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from gpud.core.context import Context
from gpud.core.spec import Entry
from gpud.host.base import Host


@dataclass(frozen=True)
class Draft:
    """One table, less its `nodes`."""

    model: type[Entry]
    keys: Mapping[str, object]
    remark: str = ""
    """The comment above it."""
    resources: tuple[str, ...] = ()
    """Those that must be in sync for it to describe the node."""
    obstacle: str = ""
    """Why it is written only as a comment."""


@dataclass(frozen=True)
class Omission:
    text: str
    failed: bool = False
    """Something could not be read, so there may be more than the export shows."""


Exporter = Callable[[Host, Context, Collection[str]], Iterable[Draft | Omission]]
"""Reads the node. It passes over the given resources, which the file already declares."""
