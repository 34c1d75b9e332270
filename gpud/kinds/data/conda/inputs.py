"""All that an env is built from: its entry, and the files that the entry names."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.kinds.data.conda.inventory import Listing, parse_metadata, record_digest
from gpud.kinds.data.conda.spec import CondaEntry
from gpud.system.secrecy import why_secret
from gpud.system.text import decode
from gpud.system.writing import digest

_MOST_BYTES = 1 << 20


@dataclass(frozen=True)
class Wheel:
    path: str
    signature: str
    project: str
    version: str
    """From its METADATA, which is what pip goes by. The file's name may say more."""
    fingerprint: str
    files: str
    unpacked_bytes: int


@dataclass(frozen=True)
class Inputs:
    entry: CondaEntry
    text: str | None
    """Of the lock file or environment.yml."""
    wheels: tuple[Wheel, ...]
    secret: str = ""
    """Why a plan must not show what `text` asks for."""

    @property
    def projects(self) -> list[str]:
        return [wheel.project for wheel in self.wheels]

    @property
    def digest(self) -> str:
        entry = self.entry
        wheels = sorted((posixpath.basename(each.path), each.fingerprint) for each in self.wheels)
        conda = entry.python, entry.channels, sorted(entry.packages), self.text, entry.cuda
        return digest(json.dumps([conda, wheels, sorted(entry.pip), entry.index_url]))

    def verdict(self, listing: Listing) -> str:
        """Stored once the env has been found to satisfy these inputs, to spare the next check."""
        return f"{self.digest}-{listing.signature}"

    def vanished(self, earlier: Sequence[Wheel]) -> tuple[Wheel, ...]:
        """Those that the entry still covers, but whose project has no wheel now."""
        patterns = [_split(self.entry.located(each)) for each in self.entry.wheels]
        return tuple(
            wheel
            for wheel in earlier
            if wheel.project not in self.projects
            and any(
                posixpath.dirname(wheel.path) == folder
                and fnmatchcase(posixpath.basename(wheel.path), name)
                for folder, name in patterns
            )
        )


def read_inputs(host: Host, entry: CondaEntry, known: Sequence[Wheel]) -> Inputs:
    named = entry.lock or entry.environment
    unchanged = {(wheel.path, wheel.signature): wheel for wheel in known}
    wheels = []
    for path in wheel_paths(host, entry):
        signature = host.envs.signature(path)
        wheels.append(unchanged.get((path, signature)) or _wheel(host, path, signature))
    if not named:
        return Inputs(entry, None, tuple(wheels))
    file = entry.located(named)
    return Inputs(entry, _text(host, file), tuple(wheels), why_secret(host, file))


def wheel_paths(host: Host, entry: CondaEntry) -> list[str]:
    return sorted({path for each in entry.wheels for path in _matches(host, entry.located(each))})


def _text(host: Host, path: str) -> str:
    data = host.read(path, _MOST_BYTES)
    if data is None:
        raise HostError(f"there is no file {path}", "put it there, or correct the entry")
    if len(data) == _MOST_BYTES:
        raise HostError(f"{path} is over 1 MiB", "check that it is the right file")
    # A comment in an older encoding does no harm.
    return decode(data, "replace")


def _split(pattern: str) -> tuple[str, str]:
    return posixpath.split(pattern) if pattern.endswith((".whl", "*")) else (pattern, "*")


def _matches(host: Host, pattern: str) -> Iterator[str]:
    folder, name = _split(pattern)
    found = [
        each
        for each in host.listdir(folder)
        if each.endswith(".whl") and not each.startswith(".") and fnmatchcase(each, name)
    ]
    if not found:
        raise HostError(f"no wheel matches {pattern}", "put the wheels there, or correct `wheels`")
    return (posixpath.join(folder, each) for each in found)


def _wheel(host: Host, path: str, signature: str) -> Wheel:
    file = host.envs.read_wheel(path)
    name, version, _ = parse_metadata(file.metadata)
    if not name or not version:
        raise HostError(f"the METADATA in {path} lacks a name or a version", "rebuild that wheel")
    files = record_digest(file.record)
    return Wheel(path, signature, name, version, file.fingerprint, files, file.unpacked_bytes)
