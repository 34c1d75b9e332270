"""Reads the files that the file or the ledger names."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from gpud.core.addresses import address, name_of
from gpud.core.context import Context
from gpud.host.base import FileInfo, Host, as_text
from gpud.host.errors import HostError
from gpud.kinds.os.file.digests import read_key
from gpud.kinds.os.file.spec import FileEntry
from gpud.system.filesystems import Mounted, holding, read_mounts
from gpud.system.systemd.probe import Unit, read_units, systemd_runs
from gpud.system.systemd.steps import units_to_restart

_DEADLINE = 10.0
# More than any content that cluster.toml can hold.
_MOST_BYTES = 4 << 20


@dataclass(frozen=True)
class Found:
    info: FileInfo | None
    content: str | None = field(default=None, repr=False)
    children: tuple[str, ...] = ()
    """Of a folder that may be removed, or of the one that such a symlink leads to."""
    uid: int = -1
    gid: int = -1
    """The ids of the owner and the group that the entry asks for."""

    @property
    def type(self) -> str | None:
        return self.info.type if self.info else None


@dataclass(frozen=True)
class Observed:
    declared: dict[str, FileEntry]
    files: dict[str, Found | HostError]
    units: dict[str, Unit]
    systemd: bool
    mounts: tuple[Mounted, ...]
    key: bytes | None = field(repr=False)
    """For the digests in the ledger."""


def probe(host: Host, context: Context) -> Observed:
    declared = {entry.path: entry for entry in context.desired.of(FileEntry)}
    paths = dict.fromkeys([*map(name_of, context.ledger.resources_of("file")), *declared])
    # One child a filesystem, so that a dead server holds up only the files on it.
    mounts = context.read_once(read_mounts, host)
    groups: dict[str, dict[str, FileEntry | None]] = defaultdict(dict)
    for path in paths:
        groups[f"the filesystem at {holding(mounts, path).path}"][path] = declared.get(path)
    files: dict[str, Found | HostError] = {}
    works = {subject: partial(_read_all, host, group) for subject, group in groups.items()}
    for subject, read in host.isolated_each(works, _DEADLINE).items():
        files |= dict.fromkeys(groups[subject], read) if isinstance(read, HostError) else read
    # A symlink may lead to another filesystem, so each gets a child of its own.
    unwanted = {path for path, entry in declared.items() if entry.state == "absent"}
    links = {
        path: partial(_with_children, host, path, found)
        for path, found in files.items()
        if path in unwanted and isinstance(found, Found) and found.type == "symlink"
    }
    files |= host.isolated_each(links, _DEADLINE)
    names = {unit for entry in declared.values() for unit in entry.restart}
    names |= {unit for path in paths for unit in units_to_restart(address("file", path), context)}
    systemd = systemd_runs(host)
    units = read_units(host, sorted(names)) if systemd else {}
    return Observed(declared, files, units, systemd, mounts, read_key(host, context.state_dir))


def _with_children(host: Host, link: str, found: Found) -> Found:
    target = host.resolve(link)
    info = host.stat(target)
    if info is None or info.type != "directory":
        return found
    return replace(found, children=tuple(host.listdir(target)))


def _read_all(host: Host, entries: dict[str, FileEntry | None]) -> dict[str, Found | HostError]:
    found: dict[str, Found | HostError] = {}
    for path, entry in entries.items():
        try:
            found[path] = _read(host, path, entry)
        except HostError as error:
            found[path] = error
    return found


def _read(host: Host, path: str, entry: FileEntry | None) -> Found:
    info = host.stat(path)
    data = host.read(path, _MOST_BYTES) if info and info.type == "file" else None
    if data and len(data) == _MOST_BYTES:
        raise HostError(f"{path} is over 4 MiB, too large to back up", "move it away by hand")
    owned = entry if entry and entry.state != "absent" else None
    needs_listing = info and info.type == "directory" and not owned
    return Found(
        info,
        None if data is None else as_text(data),
        tuple(host.listdir(path)) if needs_listing else (),
        _account_id(host, "user", owned.owner if owned else None),
        _account_id(host, "group", owned.group if owned else None),
    )


def _account_id(host: Host, kind: Literal["user", "group"], name: str | None) -> int:
    if name is None:
        return -1
    found = int(name) if name.isdecimal() else host.account_id(kind, name)
    if found is None:
        raise HostError(
            f"there is no {kind} {name}",
            f"add that {kind}, or correct the entry; one from [ldap] is found once sssd runs",
        )
    return found
