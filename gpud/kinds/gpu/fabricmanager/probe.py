"""Reads the board, Fabric Manager's files, and the GPUs that depend on it."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace

from gpud.core.context import Context
from gpud.core.steps import Blocker
from gpud.host.base import Host
from gpud.host.errors import HostError, MissingToolError
from gpud.kinds.gpu.fabricmanager import packages
from gpud.kinds.gpu.fabricmanager.observed import Observed
from gpud.kinds.gpu.fabricmanager.plan import plan
from gpud.kinds.gpu.fabricmanager.spec import CONFIG_FILE, UNIT_COPY, FabricManagerEntry
from gpud.system.gpu.driver import driver_in_flux, loaded_driver
from gpud.system.gpu.probe import read_cards
from gpud.system.gpu.switches import Switches, find_switches
from gpud.system.modules import read_infiniband_module
from gpud.system.systemd.probe import read_configured
from gpud.system.systemd.spec import FABRIC_MANAGER

_VENDOR_UNITS = f"/usr/lib/systemd/system/{FABRIC_MANAGER}", f"/lib/systemd/system/{FABRIC_MANAGER}"


def probe(host: Host, context: Context) -> Observed | None:
    """None where there is nothing to manage."""
    entry = context.desired.one(FabricManagerEntry)
    switches = find_switches(host, context)
    if entry and entry.state == "auto" and switches is Switches.NONE:
        return None
    observed = read_installation(host, switches)
    observed = replace(observed, upgrades_unattended=packages.upgrades_unattended(host))
    if switches is Switches.OVER_INFINIBAND:
        observed = replace(observed, umad=read_infiniband_module(host, "ib_umad"))
    if observed.driver is None:
        return observed
    observed = _with_versions(host, observed, observed.driver, entry)
    try:
        observed = replace(observed, cards=context.read_once(read_cards, host))
    except HostError:
        # A driver that waits for a reboot explains itself better than NVML's error does.
        if flux := driver_in_flux(host):
            return replace(observed, wait=flux)
        raise
    if all(each.in_sync for each in plan(observed, context)):
        return observed
    return replace(observed, wait=driver_in_flux(host))


def read_installation(host: Host, switches: Switches) -> Observed:
    """The part that takes no NVML and no package manager."""
    copy = host.stat(UNIT_COPY)
    return Observed(
        switches,
        read_configured(host, [FABRIC_MANAGER])[FABRIC_MANAGER],
        driver=loaded_driver(host),
        config=host.read_text(CONFIG_FILE),
        unit_copy=host.read_text(UNIT_COPY) if copy and copy.type == "file" else None,
        vendor_unit=next(filter(None, map(host.read_text, _VENDOR_UNITS)), None),
    )


def _with_versions(
    host: Host, observed: Observed, driver: str, entry: FabricManagerEntry | None
) -> Observed:
    version = program_version(host)
    own_version = packages.branch_of(driver) >= packages.OWN_VERSION_FROM
    observed = replace(observed, version=version)
    if not entry or entry.state == "stopped":
        return observed
    if version == driver and not entry.hold and not observed.upgrades_unattended:
        return observed
    known = packages.read_installed(host, driver)
    if own_version and version is None:
        by_hand = Blocker(
            "gpud installs only its driver library",
            "install nvidia-fabricmanager by hand, once the node is idle",
        )
        return replace(observed, packages=replace(known, obstacle=by_hand))
    if own_version:
        version = known.installed.upstream if known.installed else None
    if entry.match_driver and version != driver:
        known = packages.find_candidate(host, known, driver)
    return replace(observed, version=version, packages=known)


def program_version(host: Host) -> str | None:
    with suppress(MissingToolError):
        answer = host.run(["nv-fabricmanager", "--version"], 30)
        if found := re.search(r"version is\s*:\s*(\S+)", answer.stdout + answer.stderr):
            return found[1]
        raise HostError(
            f"nv-fabricmanager gives no version: {answer.complaint}",
            "reinstall its package once the node is idle, as that may stop it",
        )
    return None
