"""The driver's modules on disk: how DKMS builds them, and whether a kernel takes them."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

from gpud.host.base import Completed
from gpud.sim.machine import Machine
from gpud.sim.state import NodeState

MODULES = "nvidia", "nvidia_uvm", "nvidia_peermem"


def firmware(version: str) -> str:
    return f"/lib/firmware/nvidia/{version}/gsp_ga10x.bin"


def peer_symbol(ofed: str) -> str:
    return f"0x{zlib.crc32(ofed.encode()):08x}\tib_register_peer_memory_client\n"


def build(state: NodeState, version: str, *, is_open: bool) -> bool:
    """A kernel without headers is skipped, which is no failure."""
    boot = state.boot
    remove(state)
    if boot.faults.get(version) == "build":
        return False
    state.driver_on_disk, boot.is_open, boot.peermem_ofed = version, is_open, boot.ofed
    boot.unbuilt = [*boot.headerless]
    if state.driver_fault == "missing":
        state.driver_fault = "unloaded"
    return True


def remove(state: NodeState) -> None:
    state.boot.unbuilt = [*state.boot.kernels]


def is_on_disk(state: NodeState, kernel: str) -> bool:
    is_known = kernel in state.boot.kernels
    return is_known and kernel not in state.boot.unbuilt and state.driver_fault != "missing"


def can_load(state: NodeState, name: str) -> bool:
    boot = state.boot
    if name == "nvidia_peermem" and boot.peermem_ofed != boot.ofed:
        return False
    return is_on_disk(state, boot.kernel) and boot.secure_boot != "unenrolled"


def load_at_boot(state: NodeState) -> None:
    state.boot.kernel = state.boot.kernels[-1]
    state.driver = state.driver_on_disk
    state.driver_fault = None
    if not can_load(state, "nvidia"):
        state.driver_fault = "missing" if state.boot.libraries == "" else "unloaded"
    compare_libraries(state)


def compare_libraries(state: NodeState) -> None:
    if state.boot.libraries is not None and state.driver_fault in (None, "mismatched"):
        state.driver_fault = None if state.boot.libraries == state.driver else "mismatched"


def finds_gpus(state: NodeState) -> bool:
    return state.boot.faults.get(state.driver) != "gpus"


def modinfo(state: NodeState, kernel: str, name: str) -> Completed:
    boot = state.boot
    if name not in MODULES or not is_on_disk(state, kernel):
        return Completed(1, stderr=f"modinfo: ERROR: Module {name} not found.\n")
    facts = {
        "filename": f"/lib/modules/{kernel}/updates/dkms/{name.replace('_', '-')}.ko",
        "firmware": firmware(state.driver_on_disk).removeprefix("/lib/firmware/"),
        "version": state.driver_on_disk,
        "license": "Dual MIT/GPL" if boot.is_open else "NVIDIA",
        "depends": {"nvidia": "", "nvidia_uvm": "nvidia"}.get(name, "nvidia,ib_uverbs"),
        "vermagic": f"{kernel} SMP preempt mod_unload modversions ",
        "signer": "dgx Secure Boot Module Signature key",
    }
    if name != "nvidia":
        del facts["firmware"]
    return Completed(0, "".join(f"{key + ':':<16}{value}\n" for key, value in facts.items()))


def dkms(machine: Machine, args: Sequence[str]) -> Completed:
    state, boot = machine.state, machine.state.boot
    name = f"nvidia/{state.driver_on_disk}"
    match args:
        case ["status"]:
            built = [each for each in boot.kernels if each not in boot.unbuilt]
            rows = [f"{name}, {kernel}, x86_64: installed\n" for kernel in built]
            return Completed(0, "".join(rows) or f"{name}: added\n")
        case ["remove", "-m", "nvidia", "-v", _, "-k", kernel]:
            machine.mutate(f"dkms remove {kernel}", boot.unbuilt.append, kernel)
        case ["install", "-m", "nvidia", "-v", version, "-k", _]:
            machine.mutate(f"dkms install {version}", build, state, version, is_open=boot.is_open)
        case _:
            return Completed(1, stderr="Error! Could not find module source directory.\n")
    return Completed(0)


def mokutil(machine: Machine, args: Sequence[str]) -> Completed:
    if args == ["--sb-state"]:
        return Completed(0, "SecureBoot enabled\n")
    if machine.state.boot.secure_boot == "enrolled":
        return Completed(1, f"{args[-1]} is already enrolled\n")
    return Completed(0, f"{args[-1]} is not enrolled\n")
