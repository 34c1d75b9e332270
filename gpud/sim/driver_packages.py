"""The driver's packages, as Ubuntu and NVIDIA name them, and the network driver."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpud.sim import driver_modules
from gpud.sim.machine import Machine
from gpud.sim.package_model import ScriptError, SimPackage
from gpud.sim.packages import with_revision
from gpud.sim.state import NodeState

VERSIONS = "570.133.20", "575.57.08", "580.95.05"


def catalogue(state: NodeState) -> Iterator[SimPackage]:
    for version in VERSIONS:
        yield from _release(state, version)
    yield SimPackage("dkms", "2.8.7-2")
    yield SimPackage("nvlsm", "2025.03.1-1")
    yield SimPackage("infiniband-diags", "39.0-1")
    yield SimPackage("python3-dnf-plugin-versionlock", "4.3.0-1")
    for version in ("2.10.0-1", "3.0.0-1"):
        yield SimPackage("doca-ofed", version, configure=_add_ofed, remove=_remove_ofed)
    for kernel in state.boot.kernels:
        yield SimPackage(f"linux-headers-{kernel}", "1-1", configure=_add_headers)


def _release(state: NodeState, version: str) -> Iterator[SimPackage]:
    """Only Ubuntu's meta-packages name their parts' version."""
    full, is_rpm = with_revision(state, version), state.package_manager == "dnf"
    branch = "" if is_rpm else f"-{version[:3]}"
    series = f"{branch}-server" if state.ubuntu_archive else branch
    exact = f"={version}" if state.ubuntu_archive else ""

    def part(stem: str, suffix: str = series) -> SimPackage:
        return SimPackage(stem + suffix, full, conflicts=(f"{stem}-[0-9]*", stem))

    common = replace(part("nvidia-kernel-common"), files={driver_modules.firmware(version): ""})
    compute = replace(part("libnvidia-compute"), configure=_add_libraries, remove=_remove_libraries)
    utils = replace(part("nvidia-utils"), depends=(compute.name + exact,))
    yield from (common, compute, utils)
    for sort in ("", "-open"):
        module = f"nvidia-dkms{series}{sort}"
        meta = f"nvidia-driver{series}{sort}"
        if is_rpm:
            module = f"kmod-nvidia{sort or '-latest'}-dkms"
            meta = "nvidia-open" if sort else "cuda-drivers"
        yield SimPackage(
            module,
            full,
            depends=("dkms", common.name + exact),
            conflicts=("nvidia-dkms*", "kmod-nvidia*"),
            configure=_build,
            remove=lambda machine, package: driver_modules.remove(machine.state),
        )
        yield SimPackage(meta, full, depends=(module + exact, utils.name + exact))
    # Ubuntu keeps several uploads of these, each with another driver of the branch.
    for upload, holds in enumerate((version, f"{version[:3]}.999.01") * state.ubuntu_archive, 1):
        yield SimPackage(
            f"linux-modules-nvidia{series}-6.8.0-60-generic",
            f"6.8.0-60.63+{upload}",
            depends=(f"{common.name}={holds}",),
            configure=_add_prebuilt,
            remove=lambda machine, package: driver_modules.remove(machine.state),
        )
    own_name = "" if version >= "580" and not state.ubuntu_archive else branch
    yield part("libnvidia-nscq", own_name)
    yield part("nvidia-imex", own_name)


def _build(machine: Machine, package: SimPackage) -> None:
    state = machine.state
    if not driver_modules.build(state, package.upstream, is_open="-open" in package.name):
        raise ScriptError(
            f"Error! Bad return status for module build on kernel: {state.boot.kernel} (x86_64)"
        )


def _add_prebuilt(machine: Machine, package: SimPackage) -> None:
    driver_modules.build(machine.state, package.depends[0].partition("=")[2], is_open=False)


def _add_libraries(machine: Machine, package: SimPackage) -> None:
    machine.state.boot.libraries = package.upstream
    driver_modules.compare_libraries(machine.state)


def _remove_libraries(machine: Machine, package: SimPackage) -> None:
    machine.state.boot.libraries = ""
    driver_modules.compare_libraries(machine.state)


def _add_headers(machine: Machine, package: SimPackage) -> None:
    """They have DKMS build what it has for their kernel."""
    boot, kernel = machine.state.boot, package.name.removeprefix("linux-headers-")
    boot.headerless = [each for each in boot.headerless if each != kernel]
    if boot.unbuilt != boot.kernels:
        boot.unbuilt = [each for each in boot.unbuilt if each != kernel]
    machine.put_file(f"/lib/modules/{kernel}/build/Makefile", "")


def _add_ofed(machine: Machine, package: SimPackage) -> None:
    """It restarts the adapters, and leaves a peermem that was built before it as it is."""
    state = machine.state
    state.boot.ofed = package.upstream
    for kernel in state.boot.kernels:
        symbols = driver_modules.peer_symbol(package.upstream)
        machine.put_file(f"/usr/src/ofa_kernel/x86_64/{kernel}/Module.symvers", symbols)
    state.interrupt_users(each for each in state.storage.mounts if each.is_remote)


def _remove_ofed(machine: Machine, package: SimPackage) -> None:
    state = machine.state
    state.boot.ofed = ""
    for kernel in state.boot.kernels:
        state.files.pop(f"/usr/src/ofa_kernel/x86_64/{kernel}/Module.symvers", None)
