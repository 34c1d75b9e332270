"""nvidia-smi, as far as gpud runs it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpud.host.base import Completed
from gpud.sim.boards import gpu_models
from gpud.sim.driver import cap_minor, held_against_reset, is_ampere, mig_devices, row_of
from gpud.sim.machine import Machine
from gpud.sim.state import SimFile, SimGpu


def nvidia_smi(machine: Machine, args: Sequence[str]) -> Completed:
    state = machine.state
    match args:
        case ["-L"]:
            machine.mutate("make-device-nodes", lambda: _make_nodes(machine))
            return Completed(0, "".join(_listing(state.gpus)))
        case ["-r"]:
            return _reset(machine, state.gpus)
        case ["-r", "-i", pci]:
            return _reset(machine, [gpu for gpu in state.gpus if gpu.pci == pci])
    return Completed(2, "ERROR: Option is not recognized. Please run 'nvidia-smi -h'.\n")


def _listing(gpus: list[SimGpu]) -> Iterator[str]:
    for number, gpu in enumerate(gpus):
        yield f"GPU {number}: {gpu_models()[gpu.model]['name']} (UUID: {gpu.uuid})\n"
        for device, instance, compute in mig_devices(gpu):
            name = instance.profile
            if compute.slices < row_of(gpu, name)["slices"]:
                name = f"{compute.slices}c.{name}"
            yield f"  MIG {name:<11} Device {device.number:>2}: (UUID: {device.uuid})\n"


def _bus_id(gpu: SimGpu) -> str:
    return f"0000{gpu.pci.upper()}"


def _make_nodes(machine: Machine) -> None:
    for gpu in machine.state.gpus:
        for instance in gpu.instances:
            for compute_id in (-1, *(compute.id for compute in instance.computes)):
                minor = cap_minor(gpu.minor, instance.id, compute_id)
                machine.state.files[f"/dev/nvidia-caps/nvidia-cap{minor}"] = SimFile("", 0o444)


def _reset(machine: Machine, gpus: list[SimGpu]) -> Completed:
    state = machine.state
    if not state.privileged:
        return Completed(4, "Unable to reset GPU: Insufficient Permissions\n")
    fabric_up = any(process.name == "nv-fabricmanager" for process in state.processes)
    for gpu in gpus:
        linked = state.nvswitches and is_ampere(gpu) and not fabric_up and gpus != state.gpus
        if gpu.reset == "unavailable" or linked:
            return Completed(3, f"Resetting GPU {_bus_id(gpu)} is not supported.\n")
        if held_against_reset(state, gpu):
            said = f"  GPU {_bus_id(gpu)}: In use by another client\n"
            return Completed(255, f"The following GPUs could not be reset:\n{said}")

    def change() -> None:
        for gpu in gpus:
            if gpu.reset != "ineffective":
                gpu.instances.clear()
                gpu.mig = gpu.pending_mig
                gpu.registered, gpu.nccl_broken = fabric_up, False

    machine.mutate(f"reset {' '.join(gpu.pci for gpu in gpus)}", change)
    return Completed(0, "".join(f"GPU {_bus_id(gpu)} was successfully reset.\n" for gpu in gpus))
