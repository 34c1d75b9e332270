"""Fabric Manager's packages, and Ubuntu's driver as DGX OS comes with it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpud.host.base import Completed
from gpud.sim import driver_modules, kernel, units
from gpud.sim.machine import Machine
from gpud.sim.package_model import SimPackage
from gpud.sim.state import NodeState
from gpud.sim.units import FABRIC_CONFIG, FABRIC_MANAGER

_VERSIONS = "570.133.20", "575.57.08", "575.64.03", "580.95.05"
# As in Ubuntu's own archive, this one pulls a driver in with it.
_NEEDS_OTHER_DRIVER = "575.64.03"
_POSITIONAL = "$FM_CONFIG_FILE $FM_PID_FILE $NVLSM_CONFIG_FILE $NVLSM_PID_FILE"
_NAMED = "--fm-config-file $FM_CONFIG_FILE --fm-pid-file $FM_PID_FILE"
_CONFIG = "# Logging\nLOG_LEVEL=4\n\nFABRIC_MODE=0 \nUNIX_SOCKET_PATH=\n"


def catalogue(state: NodeState) -> Iterator[SimPackage]:
    yield from (fabric_manager(state, version) for version in _VERSIONS)
    yield SimPackage("nvidia-kernel-common-575-server", with_revision(state, _NEEDS_OTHER_DRIVER))


def fabric_manager(state: NodeState, version: str) -> SimPackage:
    if version >= "580" and not state.ubuntu_archive:
        name = "nvidia-fabricmanager"
    elif state.package_manager == "apt":
        name = f"nvidia-fabricmanager-{version[:3]}"
    else:
        name = "nvidia-fabric-manager"
    arguments = _NAMED if version >= "575" else _POSITIONAL
    unit = (
        f"[Service]\nType=forking\nTimeoutStartSec=720\nEnvironment=FM_CONFIG_FILE={FABRIC_CONFIG}\n"
        f"ExecStart=/usr/bin/nvidia-fabricmanager-start.sh {arguments}\n"
        "[Install]\nWantedBy=multi-user.target\n"
    )
    needs_driver = version == _NEEDS_OTHER_DRIVER and state.package_manager == "apt"
    return SimPackage(
        name,
        with_revision(state, version),
        depends=(f"nvidia-kernel-common-575-server={version}",) if needs_driver else (),
        conflicts=("nvidia-fabric*",),
        files={f"/lib/systemd/system/{FABRIC_MANAGER}": unit, "/usr/bin/nv-fabricmanager": ""},
        conffiles={FABRIC_CONFIG: _CONFIG},
        configure=lambda machine, package: units.reload(machine),
        remove=lambda machine, package: units.stop(machine, FABRIC_MANAGER),
    )


def with_revision(state: NodeState, version: str) -> str:
    return f"{version}-0ubuntu0.22.04.1" if state.ubuntu_archive else f"{version}-1"


def fabric_only(state: NodeState) -> dict[str, str]:
    return {name: version for name, version in state.packages.items() if "fabric" in name}


def install_ubuntus_driver(machine: Machine) -> None:
    state = machine.state
    state.ubuntu_archive = True
    parts = "nvidia-driver", "nvidia-dkms", "nvidia-kernel-common", "nvidia-utils"
    for part in (*parts, "libnvidia-compute"):
        state.packages[f"{part}-{state.driver_major}-server"] = with_revision(state, state.driver)
    state.packages["dkms"] = "2.8.7-2"
    machine.put_file(driver_modules.firmware(state.driver), "")
    machine.put_file(f"/lib/modules/{state.boot.kernel}/build/Makefile", "")
    machine.put_file(f"/boot/vmlinuz-{state.boot.kernel}", "")
    machine.put_file(kernel.DRM_RULE, "# Loads nvidia-drm whenever the driver registers.\n")
    kernel.load_boot_modules(state)


def install(machine: Machine, version: str) -> None:
    """Fabric Manager alone, past the package manager. Under its old name it keeps running."""
    state, package = machine.state, fabric_manager(machine.state, version)
    if (others := fabric_only(state)) and package.name not in others:
        units.stop(machine, FABRIC_MANAGER)
    state.packages = {name: old for name, old in state.packages.items() if name not in others}
    state.packages[package.name] = package.version
    state.held = [name for name in state.held if name not in others]
    for path, text in package.files.items():
        machine.put_file(path, text)
    if machine.text(FABRIC_CONFIG) is None:
        machine.put_file(FABRIC_CONFIG, _CONFIG)
    units.reload(machine)


def nv_fabricmanager(machine: Machine, args: Sequence[str]) -> Completed:
    version = units.fabric_manager_version(machine.state)
    return Completed(0, f"Fabric Manager version is : {version}\n")
