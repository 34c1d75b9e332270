"""What `gpud doctor` finds, and the checks that find it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gpud.core.kind import Context
from gpud.host.base import Host


@dataclass(frozen=True)
class Fault:
    code: str
    """A stable name for scripts, such as "fabric-manager-mismatch"."""
    symptom: str
    """What users see."""
    cause: str
    evidence: tuple[str, ...]
    cure: str
    snippet: str = ""
    """Lines of cluster.toml, where gpud can do the cure."""


Check = Callable[[Host, Context], Iterable[Fault]]
"""Reads the node and changes nothing. A `HostError` means that it could not tell."""
