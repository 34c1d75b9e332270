"""Fabric Manager's package, through apt or dnf."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpud.core.steps import Blocker, Effect, InTurn
from gpud.host.base import Host
from gpud.system.commands import Command

# From this driver branch on the manager has a version of its own, and a library follows the driver.
OWN_VERSION_FROM = 620

_MANAGER = re.compile(r"nvidia-fabric-?manager(-\d+)?")
_LIBRARY = re.compile(r"libnvidia-fmdrv1?")
_PAYLOAD = re.compile(r"(?m)bin/nv-fabricmanager$|/lib[^/\n]*\.so(\.\d+)*$")
_COMPANION = re.compile(
    r"nvidia-fabric-?manager.*|libnvidia-(nscq|fmdrv).*|cuda-drivers-fabricmanager.*"
)
_DRIVER = re.compile(r"(lib)?nvidia-.*|cuda-drivers.*|linux-.*")
_APT_GET = (
    "apt-get",
    "install",
    "-y",
    "--no-install-recommends",
    "--allow-downgrades",
    "--allow-change-held-packages",
)
_VERSION_LOCKS = "/etc/dnf/plugins/versionlock.list"
_SEE_WHY = "run that by hand to see why"


class Package(NamedTuple):
    name: str
    version: str
    held: bool = False

    @property
    def upstream(self) -> str:
        """Without epoch and revision. Compared as text, since 575.57.08 has a leading zero."""
        return self.version.rpartition(":")[2].partition("-")[0]


@dataclass(frozen=True)
class Packages:
    manager: str = ""
    installed: Package | None = None
    candidate: Package | None = None
    obstacle: Blocker | None = None
    """Why the driver's version cannot be installed."""

    def install(self, package: Package) -> Effect:
        if self.manager == "apt":
            # The package asks about an edited fabricmanager.cfg, and there is no one to answer.
            keep = "-o", "Dpkg::Options::=--force-confold"
            return _change(*_APT_GET, *keep, f"{package.name}={package.version}")
        install = _change("dnf", "install", "-y", f"{package.name}-{package.version}")
        if self.installed and self.installed.held:
            return InTurn((_change("dnf", "versionlock", "delete", self.installed.name), install))
        return install

    def hold(self, package: Package) -> Effect:
        verb = ("apt-mark", "hold") if self.manager == "apt" else ("dnf", "versionlock", "add")
        return _change(*verb, package.name)

    def release(self, package: Package) -> Effect:
        if self.manager == "apt":
            return _change("apt-mark", "unhold", package.name)
        return _change("dnf", "versionlock", "delete", package.name)


def branch_of(version: str) -> int:
    return int(version.partition(".")[0])


def upgrades_unattended(host: Host) -> bool:
    """apt upgrades by itself here, and has not been told to leave NVIDIA's packages alone."""
    folder = "/etc/apt/apt.conf.d"
    files = [name for name in host.listdir(folder) if "upgrade" in name or "periodic" in name]
    text = "\n".join(host.read_text(f"{folder}/{name}") or "" for name in files)
    text = re.sub(r"(?m)^\s*(//|#).*", "", text)
    periods = re.findall(r'APT::Periodic::Unattended-Upgrade\s+"(\w+)"', text)
    return periods[-1:] not in ([], ["0"]) and "nvidia" not in text


def read_installed(host: Host, driver: str) -> Packages:
    ours = _LIBRARY if branch_of(driver) >= OWN_VERSION_FROM else _MANAGER
    patterns = "nvidia-fabric*", "libnvidia-fmdrv*"
    if host.has_program("apt-get"):
        manager, found = "apt", read_debs(host, *patterns)
    elif host.has_program("dnf"):
        manager, found = "dnf", _read_rpms(host, *patterns)
    else:
        return Packages()
    named = [each for each in found if ours.fullmatch(each.name)]
    if len(named) > 1:
        # Ubuntu keeps a retired branch's name as an empty package, at the new branch's version.
        named = [each for each in named if _has_payload(host, manager, each)]
    return Packages(manager, next(iter(named), None))


def _has_payload(host: Host, manager: str, package: Package) -> bool:
    lister = ("dpkg-query", "-L") if manager == "apt" else ("rpm", "-ql")
    return bool(_PAYLOAD.search(Command((*lister, package.name), _SEE_WHY).output(host)))


def read_debs(host: Host, *patterns: str) -> list[Package]:
    form = "${Package} ${Version} ${db:Status-Want} ${db:Status-Status}\\n"
    # It exits with 1 if any pattern matches nothing.
    rows = _rows(host.run(["dpkg-query", "-W", "-f", form, *patterns], 60).stdout, 4)
    return [
        Package(name, version, want == "hold")
        for name, version, want, status in rows
        if status == "installed"
    ]


def _read_rpms(host: Host, *patterns: str) -> list[Package]:
    listing = host.run(["rpm", "-qa", "--qf", "%{NAME} %{VERSION}-%{RELEASE}\\n", *patterns], 60)
    locks = host.read_text(_VERSION_LOCKS) or ""
    return [
        Package(name, version, bool(re.search(rf"(?m)^{name}-\d", locks)))
        for name, version in _rows(listing.stdout, 2)
    ]


def find_candidate(host: Host, known: Packages, driver: str) -> Packages:
    """From the package lists as they are: planning never refreshes them."""
    if not known.manager:
        cure = f"install Fabric Manager {driver} by hand, once the node is idle"
        return replace(known, obstacle=Blocker("neither apt nor dnf is here", cure))
    branch = branch_of(driver)
    names = [f"nvidia-fabricmanager-{branch}", "nvidia-fabricmanager", "nvidia-fabric-manager"]
    if branch >= OWN_VERSION_FROM:
        names = ["libnvidia-fmdrv1", "libnvidia-fmdrv"]
    if known.manager == "apt":
        listing = Command(("apt-cache", "madison", *names), _SEE_WHY).output(host)
        offered = re.findall(r"(?m)^\s*(\S+) \|\s*(\S+) \|.*Packages$", listing)
    else:
        query = "dnf", "-q", "-C", "--disableplugin=versionlock", "repoquery"
        form = "--qf", "%{name} %{version}-%{release}\n"
        offered = _rows(Command((*query, *form, *names), "run `dnf makecache`").output(host), 2)
    every = [Package(name, version) for name, version in offered]
    matching = [each for each in every if each.upstream == driver]
    if not matching:
        refresh = "apt-get update" if known.manager == "apt" else "dnf makecache"
        cure = (
            f"run `{refresh}`; if it is still missing, change to a driver that has one, once the "
            "node is idle"
        )
        reason = f"no repository offers Fabric Manager {driver}"
        return replace(known, obstacle=Blocker(reason, cure))
    # Staying with the installed name keeps to its repository.
    present = known.installed and known.installed.name
    candidate = min(matching, key=lambda each: (each.name != present, names.index(each.name)))
    side_effects = _side_effects(host, candidate) if known.manager == "apt" else None
    return replace(known, candidate=candidate, obstacle=side_effects)


def _side_effects(host: Host, package: Package) -> Blocker | None:
    """Ubuntu's package depends on a driver, which apt would swap under the running one."""
    wanted = f"{package.name}={package.version}"
    trial = host.run([*_APT_GET, "--simulate", wanted], 120)
    cure = f"see `apt-get install --simulate {wanted}`, and install it once the node is idle"
    if trial.status:
        return Blocker(f"apt cannot install {wanted}: {trial.complaint}", cure)
    others = [
        name
        for verb, name in re.findall(r"(?m)^(Inst|Remv) (\S+)", trial.stdout)
        if not _COMPANION.fullmatch(name) and (verb == "Remv" or _DRIVER.fullmatch(name))
    ]
    if others:
        return Blocker(f"installing {wanted} would also change {', '.join(others)}", cure)
    return None


def _change(*argv: str) -> Command:
    return Command(argv, f"{_SEE_WHY}, once the node is idle", deadline=840, killable=False)


def _rows(text: str, width: int) -> list[list[str]]:
    return [row for row in map(str.split, text.splitlines()) if len(row) == width]
