"""What systemd says of units."""

from __future__ import annotations

import posixpath
from collections.abc import Collection
from dataclasses import dataclass

from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.kinds.commands import Command
from gpud.kinds.systemd import dropins

ASK_SYSTEMD = "check that `systemctl status` works"
_PROPERTIES = "Id,LoadState,ActiveState,SubState,Result,FragmentPath,DropInPaths,InvocationID,Job"


@dataclass(frozen=True)
class Unit:
    name: str
    real_name: str
    load: str
    active: str
    sub: str
    result: str
    fragment: str
    dropins: tuple[str, ...]
    invocation: str
    has_job: bool

    @property
    def exists(self) -> bool:
        return self.load != "not-found"

    @property
    def running(self) -> bool:
        return self.active in ("active", "activating", "reloading")

    @property
    def in_transition(self) -> bool:
        return self.has_job or self.active in ("activating", "deactivating", "reloading")

    @property
    def watches(self) -> tuple[str, ...]:
        # systemd keeps this link for as long as the unit runs.
        return (f"/run/systemd/units/invocation:{self.name}",)


@dataclass(frozen=True)
class Configured:
    """A unit with its files."""

    unit: Unit
    enablement: str
    dropin: str | None
    later_dropins: tuple[tuple[str, str], ...]


def systemd_runs(host: Host) -> bool:
    return host.stat("/run/systemd/system") is not None


def read_units(host: Host, names: Collection[str]) -> dict[str, Unit]:
    if not names:
        return {}
    if not systemd_runs(host):
        raise HostError("systemd is not running here", "limit the entry with `nodes`, or --skip it")
    text = Command(("systemctl", "show", "-p", _PROPERTIES, "--", *names), ASK_SYSTEMD, 60).output(
        host
    )
    blocks = text.strip().split("\n\n")
    if len(blocks) != len(names):
        raise HostError(f"systemctl described {len(blocks)} of {len(names)} units", ASK_SYSTEMD)
    return {name: _unit(name, block) for name, block in zip(names, blocks, strict=True)}


def read_configured(host: Host, names: Collection[str]) -> dict[str, Configured]:
    units = read_units(host, names)
    enablement = read_enablement(host, [name for name in names if units[name].fragment])
    return {
        name: Configured(
            unit,
            enablement.get(name, ""),
            host.read_text(dropins.path_for(name)),
            tuple(
                (path, host.read_text(path) or "")
                for path in unit.dropins
                if posixpath.basename(path) > dropins.FILE_NAME
            ),
        )
        for name, unit in units.items()
    }


def read_enablement(host: Host, names: Collection[str]) -> dict[str, str]:
    """Asked apart, because `systemctl show` keeps its old answer until the next reload."""
    if not names:
        return {}
    words = host.run(["systemctl", "is-enabled", "--", *names], 60).stdout.split()
    if len(words) == len(names):
        return dict(zip(names, words, strict=True))
    # It stops at the first unit whose file is gone.
    several = names if len(names) > 1 else ()
    return {name: word for each in several for name, word in read_enablement(host, [each]).items()}


def _unit(name: str, block: str) -> Unit:
    shown = {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}
    return Unit(
        name,
        real_name=shown.get("Id", name),
        load=shown.get("LoadState", ""),
        active=shown.get("ActiveState", ""),
        sub=shown.get("SubState", ""),
        result=shown.get("Result", ""),
        fragment=shown.get("FragmentPath", ""),
        # A name with a backslash is shown in quotes, with the backslash doubled.
        dropins=tuple(
            path.strip('"').replace("\\\\", "\\") for path in shown.get("DropInPaths", "").split()
        ),
        invocation=shown.get("InvocationID", ""),
        has_job=shown.get("Job", "") not in ("", "0"),
    )
