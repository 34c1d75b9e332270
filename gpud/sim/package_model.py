"""What a simulated package is: data, and hooks for what its scripts do."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from gpud.sim.machine import Machine


class ScriptError(Exception):
    """A package's script prints these words, and fails."""


Hook = Callable[[Machine, "SimPackage"], None]


@dataclass(frozen=True)
class SimPackage:
    name: str
    version: str
    depends: tuple[str, ...] = ()
    """Each is a name, or "name=version". The version may lack its revision."""
    conflicts: tuple[str, ...] = ()
    """Globs. A package never conflicts with itself."""
    files: Mapping[str, str] = field(default_factory=dict)
    conffiles: Mapping[str, str] = field(default_factory=dict)
    """Written only where there is no such file, and left at a removal."""
    units: tuple[str, ...] = ()
    """Stopped at a removal, and restarted at an upgrade. Debian also enables and starts them."""
    configure: Hook | None = None
    """Runs once its files are there, before its units start. May raise `ScriptError`."""
    remove: Hook | None = None
    """Runs before its files go, also when another version takes its place."""
    essential: bool = False
    script: str = ""
    """The text of what it runs when it is installed. Only `configure` has an effect."""

    @property
    def upstream(self) -> str:
        return upstream(self.version)

    def is_among(self, words: Iterable[str]) -> bool:
        return any(word == "*" or satisfies(self.name, self.version, word) for word in words)

    def is_against(self, name: str) -> bool:
        return name != self.name and any(fnmatchcase(name, glob) for glob in self.conflicts)


def upstream(version: str) -> str:
    return version.rpartition(":")[2].partition("-")[0]


def satisfies(name: str, version: str, word: str) -> bool:
    return word in (name, f"{name}={version}", f"{name}={upstream(version)}")


def version_key(version: str) -> list[int]:
    epoch, _, rest = version.rpartition(":")
    return [int(epoch or 0), *map(int, re.findall(r"\d+", rest))]
