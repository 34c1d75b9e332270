"""What a transaction's scripts may disrupt, and the transactions that no consent covers."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator

from gpud.core.steps import Blocker
from gpud.core.targets import Target
from gpud.host.base import Host
from gpud.system.gpu.driver import loaded_driver
from gpud.system.packages import nvidia
from gpud.system.packages.model import Change, Manager, Package, Transaction
from gpud.system.systemd import vital
from gpud.system.systemd.probe import show_units, systemd_runs
from gpud.system.targets import Removal, SystemdReload, UnitStop
from gpud.system.wording import abridged

_OWN_PACKAGE = "gpud-reconcile"
_UNIT_FILE = re.compile(r".*/systemd/system/([^/@]+\.(?:service|socket))|/etc/init\.d/([\w.-]+)")
_CONTROLS = re.compile(r"systemctl|invoke|systemd-update-helper|\bservice\s")
_STOPS = re.compile(r"restart|stop|_dh_action|remove-system-units|--now")


def targets(host: Host, manager: Manager, transaction: Transaction) -> tuple[Target, ...]:
    """A new package's scripts cannot be read before it is fetched, and most of them reload."""
    removals = [Removal(f"the package {each.name}") for each in transaction if each.new is None]
    if not systemd_runs(host):
        return tuple(removals)
    touched = {
        (name, change.new is None): None
        for change in transaction
        for name in _units(host, manager, change)
    }
    units = show_units(host, sorted({name for name, _ in touched}))
    stops = [
        UnitStop(units[name].real_name, "stop" if for_good else "restart")
        for name, for_good in touched
        if units[name].running
    ]
    return SystemdReload(), *dict.fromkeys(stops), *removals


def _units(host: Host, manager: Manager, change: Change) -> Iterator[str]:
    if change.old is None:
        # It takes over a service of its name that was set up by hand, as slurmd often is.
        if stem := re.fullmatch(r"([\w.-]+?)(\.io|-ce)?", change.name):
            yield from _unless_vital(f"{stem[1]}.service")
        return
    for path in manager.files(host, change.name):
        if found := _UNIT_FILE.fullmatch(path):
            name = found[1] or f"{found[2].removesuffix('.sh')}.service"
            yield from _unless_vital(name) if change.new else [name]
    # A script may also restart the units of other packages.
    for line in manager.scripts(host, change.name).splitlines():
        if _CONTROLS.search(line) and _STOPS.search(line) and not line.lstrip().startswith("#"):
            for word in re.findall(
                r"""(?<![^\s'"])[A-Za-z][\w.-]*(?:@[\w.-]+)?(?![^\s'";])""", line
            ):
                yield word if word.endswith((".service", ".socket")) else f"{word}.service"


def _unless_vital(name: str) -> list[str]:
    """The packages of D-Bus and the like leave them running until the next boot."""
    return [] if vital.harm_of_stop(name) else [name]


def refusal(host: Host, manager: Manager, transaction: Transaction) -> Blocker | None:
    if parts := [each.name for each in transaction if _moves_the_driver(host, each)]:
        return Blocker(
            f"that would change packages that must match the NVIDIA driver: {abridged(parts, 4)}",
            "set the version under [driver], which will drain the node first, and leave its "
            "packages out of [[package]]",
        )
    kernel = (host.read_text("/proc/sys/kernel/osrelease") or "").strip()
    python = os.path.realpath(sys.executable)
    for name, old, new in transaction:
        if name == _OWN_PACKAGE and old != new:
            cure = "remove it from the entry, and use `gpud fleet install` or apt"
            return Blocker("that would change gpud's own package while gpud runs", cure)
        if new is None and kernel and _is_of_kernel(name, old or "", kernel):
            cure = "boot another kernel first, or remove it from the entry"
            return Blocker(f"that would remove {name}, a part of the running kernel", cure)
        if new is None and "python" in name and python in manager.files(host, name):
            return Blocker(f"that would remove {name}, on which gpud runs", "change the entry")
    return None


def _moves_the_driver(host: Host, change: Change) -> bool:
    sides = [Package(change.name, version) for version in (change.old, change.new) if version]
    if any(map(nvidia.is_driver_part, sides)):
        return True
    # Another build of a companion is harmless, as long as it is for the loaded driver.
    last = sides[-1]
    is_tied = bool(change.new) and nvidia.is_companion(last) and nvidia.has_drivers_version(last)
    return is_tied and loaded_driver(host) not in (None, last.upstream)


def _is_of_kernel(name: str, version: str, release: str) -> bool:
    if name.startswith("kernel"):
        is_payload = re.fullmatch(r"kernel(-64k|-rt)?(-core|-modules.*)?", name)
        return bool(is_payload) and release.startswith(f"{version}.")
    return name.startswith(("linux-image-", "linux-modules-")) and name.endswith(f"-{release}")
