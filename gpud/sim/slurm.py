"""The simulated Slurm: scontrol, squeue, and slurmd's registration with the controller."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial

from gpud.host.base import Completed
from gpud.sim.boards import gpu_models
from gpud.sim.driver import device_nodes, mig_devices
from gpud.sim.machine import Machine
from gpud.sim.state import NodeState
from gpud.sim.workloads import SimJob, SimSlurm

SLURMD = "slurmd.service"
GRES_CONF = "/etc/slurm/gres.conf"

_UNREACHABLE = "error: Unable to contact slurm controller (connect failure)\n"


def programs(state: NodeState) -> dict[str, Callable[[Machine, Sequence[str]], Completed]]:
    if state.slurm is None:
        return {}
    return {
        "scontrol": partial(_scontrol, state.slurm),
        "squeue": partial(_squeue, state.slurm),
        "slurmd": lambda machine, args: Completed(0, "slurm 22.05.8\n"),
    }


def start_slurmd(machine: Machine) -> bool:
    slurm = machine.state.slurm
    if slurm is None:
        return True
    found = _find_gpus(machine)
    if found is None:
        return False
    machine.spawn("slurmd").unit = SLURMD
    slurm.found, slurm.slurmd_started = found, machine.state.next_serial()
    register(slurm)
    return True


def register(slurm: SimSlurm) -> None:
    """When slurmd starts, and when the controller does."""
    wanted = re.findall(r"gpu:(?:([^:,]+):)?(\d+)", slurm.gres)
    spare = list(slurm.found)
    for type_name, count in sorted(wanted, key=lambda each: -len(each[0])):
        for match in [each for each in spare if type_name in each][: int(count)]:
            spare.remove(match)
    has, configured = len(slurm.found) - len(spare), sum(int(count) for _, count in wanted)
    slurm.invalid = has < configured
    if slurm.invalid:
        slurm.drained = True
        slurm.reason = f"gres/gpu count reported lower than configured ({has} < {configured})"


def allocate(machine: Machine, holds: list[int], user: str = "alice") -> SimJob | None:
    """None while the node takes no jobs. The job runs nothing on its devices."""
    slurm = machine.state.slurm
    if slurm is None or slurm.drained or slurm.down:
        return None
    slurm.jobs.append(SimJob(machine.state.next_serial(), user, holds))
    return slurm.jobs[-1]


def end_jobs(state: NodeState) -> None:
    if state.slurm:
        state.slurm.jobs.clear()
    state.processes[:] = [each for each in state.processes if not each.slurm_job]


def _find_gpus(machine: Machine) -> list[str] | None:
    """None where gres.conf names a device that is not there, which is fatal to slurmd."""
    present = {}
    for gpu in machine.state.gpus:
        model = gpu_models()[gpu.model]["name"].lower().replace(" ", "_").partition("-")[0]
        if not gpu.mig and not gpu.lost:
            present[f"/dev/nvidia{gpu.minor}"] = model
        for _, instance, compute in mig_devices(gpu):
            part = (
                "" if instance.profile.startswith(f"{compute.slices}g") else f"{compute.slices}c."
            )
            files = ",".join(device_nodes(gpu, instance, compute))
            present[files] = f"{model}_{part}{instance.profile}"
    text = machine.text(GRES_CONF) or ""
    if "AutoDetect=nvml" in text:
        return list(present.values())
    lines = re.findall(r"(?m)^[^#\n]*Name=gpu(?: Type=(\S+))? (?:Multiple)?Files?=(\S+)", text)
    return [name for name, _ in lines] if all(files in present for _, files in lines) else None


def _scontrol(slurm: SimSlurm, machine: Machine, args: Sequence[str]) -> Completed:
    if list(args) == ["show", "aliases"]:
        return Completed(0, f"{slurm.name}\n")
    if not slurm.answers:
        return Completed(1, stderr=f"slurm_load_node {_UNREACHABLE}")
    match [word for word in args if word != "--all"]:
        case ["show", "config"]:
            same = machine.text("/etc/slurm/slurm.conf") == slurm.conf
            return Completed(0, f"HASH_VAL                = {'Match' if same else 'Different'}\n")
        case ["show", "node", name]:
            found = name == slurm.name
            return (
                Completed(0, _describe(slurm))
                if found
                else Completed(1, f"Node {name} not found\n")
            )
        case ["update", node, "State=DRAIN", reason] if node == f"NodeName={slurm.name}":
            machine.mutate("drain", partial(_set, slurm, True, reason.removeprefix("Reason=")))
        case ["update", node, "State=UNDRAIN"] if node == f"NodeName={slurm.name}":
            if slurm.invalid:
                return Completed(1, stderr="slurm_update error: Invalid node state specified\n")
            machine.mutate("undrain", partial(_set, slurm, False, slurm.reason * slurm.down))
        case _:
            return Completed(1, stderr="slurm_update error: Invalid node name specified\n")
    return Completed(0)


def _set(slurm: SimSlurm, drained: bool, reason: str) -> None:
    slurm.drained, slurm.reason = drained, reason


def _describe(slurm: SimSlurm) -> str:
    states = {job.state for job in slurm.jobs}
    base = "DOWN" if slurm.down else "MIXED" if "RUNNING" in states else "IDLE"
    flags = {"COMPLETING": "COMPLETING" in states, "DRAIN": slurm.drained}
    state = "+".join([base, *filter(flags.get, flags), *["INVALID_REG"] * slurm.invalid])
    lines = [
        f"NodeName={slurm.name} Arch=x86_64 CoresPerSocket=56",
        f"Gres={slurm.shown_gres or slurm.gres}(S:0-1)" if slurm.gres else "Gres=(null)",
        f"State={state} ThreadsPerCore=2 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A",
        f"BootTime=2025-01-01T00:00:00 SlurmdStartTime=2025-01-01T00:00:{slurm.slurmd_started}",
        *[f"Reason={slurm.reason} [root@2025-01-01T00:00:00]"] * bool(slurm.reason),
    ]
    return "\n   ".join(lines) + "\n\n"


def _squeue(slurm: SimSlurm, machine: Machine, args: Sequence[str]) -> Completed:
    if not slurm.answers:
        return Completed(1, stderr=f"slurm_load_jobs {_UNREACHABLE}")
    states = next(word for word in args if word.startswith("--states="))
    listed = [job for job in slurm.jobs if job.state in states]
    return Completed(0, "".join(f"{job.id} ({job.user})\n" for job in listed))
