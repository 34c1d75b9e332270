"""A repository of Fabric Manager packages, and the apt and dnf commands that gpud runs on it."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatch

from gpud.host.base import Completed
from gpud.sim import kernel, units
from gpud.sim.machine import Machine
from gpud.sim.units import FABRIC_CONFIG, FABRIC_MANAGER

_VERSIONS = "570.133.20", "575.57.08", "575.64.03", "580.95.05"
# As in Ubuntu's own archive, this one pulls a driver in with it.
_NEEDS_OTHER_DRIVER = "575.64.03"
_POSITIONAL = "$FM_CONFIG_FILE $FM_PID_FILE $NVLSM_CONFIG_FILE $NVLSM_PID_FILE"
_NAMED = "--fm-config-file $FM_CONFIG_FILE --fm-pid-file $FM_PID_FILE"
_VERSION_LOCKS = "/etc/dnf/plugins/versionlock.list"


def package_name(machine: Machine, version: str) -> str:
    if version >= "580" and not machine.state.ubuntu_archive:
        return "nvidia-fabricmanager"
    if machine.state.package_manager == "apt":
        return f"nvidia-fabricmanager-{version[:3]}"
    return "nvidia-fabric-manager"


def _with_revision(machine: Machine, version: str) -> str:
    return f"{version}-0ubuntu0.22.04.1" if machine.state.ubuntu_archive else f"{version}-1"


def install_ubuntus_driver(machine: Machine) -> None:
    state = machine.state
    state.ubuntu_archive = True
    for part in ("nvidia-driver", "nvidia-kernel-common", "nvidia-utils", "libnvidia-compute"):
        name = f"{part}-{state.driver_major}-server"
        state.other_packages[name] = _with_revision(machine, state.driver)
    machine.put_file(kernel.DRM_RULE, "# Loads nvidia-drm whenever the driver registers.\n")
    kernel.load_boot_modules(state)


def install(machine: Machine, version: str) -> None:
    state, name = machine.state, package_name(machine, version)
    if state.packages and name not in state.packages:
        units.stop(machine, FABRIC_MANAGER)
    state.packages, state.held = {name: _with_revision(machine, version)}, []
    arguments = _NAMED if version >= "575" else _POSITIONAL
    machine.put_file(
        f"/lib/systemd/system/{FABRIC_MANAGER}",
        f"[Service]\nType=forking\nTimeoutStartSec=720\nEnvironment=FM_CONFIG_FILE={FABRIC_CONFIG}\n"
        f"ExecStart=/usr/bin/nvidia-fabricmanager-start.sh {arguments}\n"
        "[Install]\nWantedBy=multi-user.target\n",
    )
    if machine.text(FABRIC_CONFIG) is None:
        machine.put_file(
            FABRIC_CONFIG, "# Logging\nLOG_LEVEL=4\n\nFABRIC_MODE=0 \nUNIX_SOCKET_PATH=\n"
        )
    units.reload(machine)


def nv_fabricmanager(machine: Machine, args: Sequence[str]) -> Completed:
    version = units.fabric_manager_version(machine.state)
    return Completed(0, f"Fabric Manager version is : {version}\n")


def dpkg_query(machine: Machine, args: Sequence[str]) -> Completed:
    state = machine.state
    if args[0] == "-L":
        program = "/usr/bin/nv-fabricmanager\n" if args[1] in state.packages else ""
        return Completed(0, f"/.\n{program}/usr/share/doc/{args[1]}/copyright\n")
    installed, patterns = state.packages | state.other_packages, args[3:]
    rows = [
        f"{name} {installed[name]} {'hold' if name in state.held else 'install'} installed\n"
        for name in sorted(installed)
        if any(fnmatch(name, pattern) for pattern in patterns)
    ]
    unmatched = [
        f"dpkg-query: no packages found matching {pattern}\n"
        for pattern in patterns
        if not any(fnmatch(name, pattern) for name in installed)
    ]
    return Completed(1 if unmatched else 0, "".join(rows), "".join(unmatched))


def apt_cache(machine: Machine, args: Sequence[str]) -> Completed:
    rows = [
        f"{name} | {_with_revision(machine, version)} | https://repo.example  Packages\n"
        for name, version in _offered(machine)
        if name in args
    ]
    return Completed(0, "".join(rows))


def apt_get(machine: Machine, args: Sequence[str]) -> Completed:
    name, _, exact = args[-1].partition("=")
    version = exact.partition("-")[0]
    if (name, version) not in _offered(machine) or exact != _with_revision(machine, version):
        return Completed(100, stderr=f"E: Version '{exact}' for '{name}' was not found\n")
    if "--simulate" in args:
        driver = "Inst nvidia-kernel-common-575-server\n" if version == _NEEDS_OTHER_DRIVER else ""
        removed = "".join(f"Remv {old}\n" for old in machine.state.packages if old != name)
        return Completed(0, f"{removed}{driver}Inst {name} ({exact})\n")
    machine.mutate(f"install {name} {version}", install, machine, version)
    return Completed(0)


def apt_mark(machine: Machine, args: Sequence[str]) -> Completed:
    if args[0] == "unhold":
        held = [name for name in machine.state.held if name != args[-1]]
        machine.mutate(f"unhold {args[-1]}", setattr, machine.state, "held", held)
        return Completed(0, f"Canceled hold on {args[-1]}.\n")
    machine.mutate(f"hold {args[-1]}", machine.state.held.append, args[-1])
    return Completed(0, f"{args[-1]} set on hold.\n")


def rpm(machine: Machine, args: Sequence[str]) -> Completed:
    rows = [f"{name} {version}\n" for name, version in machine.state.packages.items()]
    return Completed(0, "".join(rows))


def dnf(machine: Machine, args: Sequence[str]) -> Completed:
    if "repoquery" in args:
        rows = [f"{name} {version}-1\n\n" for name, version in _offered(machine) if name in args]
        return Completed(0, "".join(rows))
    if args[0] == "versionlock":
        lock = f"{args[2]}-0:{machine.state.packages[args[2]]}.*\n" if args[1] == "add" else ""
        machine.mutate(f"versionlock {args[1]}", machine.put_file, _VERSION_LOCKS, lock)
        return Completed(0)
    for name, version in _offered(machine):
        if args[-1] == f"{name}-{version}-1" and not machine.text(_VERSION_LOCKS):
            machine.mutate(f"install {name} {version}", install, machine, version)
            return Completed(0)
    return Completed(1, stderr=f"Error: Unable to find a match: {args[-1]}\n")


def _offered(machine: Machine) -> list[tuple[str, str]]:
    return [(package_name(machine, version), version) for version in _VERSIONS]
