"""The simulated slurmd: the GPUs that it finds, and its registration with the controller."""

from __future__ import annotations

import re
from typing import NamedTuple

from gpud.sim.boards import gpu_models
from gpud.sim.driver import device_nodes, mig_devices, row_of
from gpud.sim.machine import Machine
from gpud.sim.slurm import SLURMD
from gpud.sim.workloads import SimSlurm


class _Found(NamedTuple):
    name: str
    held_as: int
    files: list[str]
    rank: int = 0


def start_slurmd(machine: Machine) -> bool:
    slurm = machine.state.slurm
    if slurm is None:
        return True
    text = re.sub("#.*", "", machine.text(f"{slurm.folder}/gres.conf") or "")
    text = re.sub(r"\\[^\S\n]*\n", "", text)
    slurm.detected = "AutoDetect=nvml" in text
    found = _detect(machine, slurm) if slurm.detected else _read_lines(machine, slurm, text)
    if found is None:
        return False
    machine.spawn("slurmd").unit = SLURMD
    slurm.found, slurm.slurmd_started = [each.name for each in found], machine.state.next_serial()
    taken = [found[number] for number in _taken(slurm)]
    if slurm.detected:
        taken.sort(key=lambda each: (each.rank, found.index(each)))
    slurm.positions = [each.held_as for each in taken]
    register(slurm)
    return True


def register(slurm: SimSlurm) -> None:
    """When slurmd starts, and when the controller does."""
    has, configured = len(_taken(slurm)), len(counted_types(slurm.gres))
    slurm.invalid = has < configured
    if slurm.invalid and (slurm.version >= (23, 2, 0) or not slurm.drained):
        slurm.reason = f"gres/gpu count reported lower than configured ({has} < {configured})"
    slurm.drained |= slurm.invalid


def counted_types(gres: str) -> list[str]:
    """One for each GPU."""
    counts = re.findall(r"(?:^|,)gpu:(?:([^:,]+):)?(\d+)", gres)
    return [name.lower() for name, count in counts for _ in range(int(count))]


def _taken(slurm: SimSlurm) -> list[int]:
    """Which of those found fill the places that slurm.conf has."""
    places, names = counted_types(slurm.gres), [name.lower() for name in slurm.found]
    if slurm.detected:
        free = sorted(sorted(filter(None, places)), key=len, reverse=True)
        for number in sorted(range(len(names)), key=lambda n: (-len(names[n]), names[n])):
            if claimed := next((each for each in free if each in names[number]), None):
                free.remove(claimed)
                names[number] = claimed
    taken: list[int] = []
    for place in places:
        fitting = [n for n, name in enumerate(names) if place in ("", name) and n not in taken]
        taken += fitting[:1]
    return taken


def _present(machine: Machine, slurm: SimSlurm) -> list[_Found]:
    """In the order of their files. A GPU with MIG on and no device passes for a whole one."""
    found = []
    for index, gpu in enumerate(machine.state.gpus):
        model = gpu_models()[gpu.model]["name"].lower().replace(" ", "_")
        if not mig_devices(gpu) and not gpu.lost:
            found.append(_Found(model, -1 - gpu.minor, [f"/dev/nvidia{gpu.minor}"], index))
        for device, instance, compute in mig_devices(gpu):
            row, profile, rank = row_of(gpu, instance.profile), instance.profile, 99
            if slurm.version < (23, 2, 6):
                profile = f"{row['slices']}g.{int(row['memory_mib'] / 1024 + 0.5)}gb"
                rank = device.number
            elif compute.slices < row["slices"]:
                profile = f"{compute.slices}c.{profile}"
            if slurm.version < (26, 5, 0) and len(f"{model} MIG {profile}") > 63:
                profile = profile.partition("+")[0]
            files = device_nodes(gpu, instance, compute)
            found.append(_Found(f"{model.split('-')[0]}_{profile}", compute.serial, files, rank))
    return sorted(found, key=lambda each: [(len(file), file) for file in each.files])


def _detect(machine: Machine, slurm: SimSlurm) -> list[_Found] | None:
    empty = any(gpu.mig and not mig_devices(gpu) for gpu in machine.state.gpus)
    return None if empty and slurm.version < (23, 2, 0) else _present(machine, slurm)


def _read_lines(machine: Machine, slurm: SimSlurm, text: str) -> list[_Found] | None:
    """None where slurmd gives up: a file is missing, or only some lines have a type or a file."""
    present, found = _present(machine, slurm), []
    text = "\n".join(sorted(text.split("\n"), key=lambda line: "NodeName=" in line))
    for name, key, value in re.findall(r"Name=gpu(?: +Type=(\S+))? +(\w*Files?)=(\S+)", text):
        span = re.fullmatch(r"(.*)\[(\d)-(\d)\]", value)
        files = value.split(",")
        if span:
            files = [f"{span[1]}{n}" for n in range(int(span[2]), int(span[3]) + 1)]
        for own in [files] if key == "MultipleFiles" else [[file] for file in files]:
            device = next((each for each in present if {*own} <= {*each.files}), None)
            if device is None:
                return None
            found.append(device._replace(name=name))
    if found and re.search(r"(?m)^(?!.*Files?=).*\bName=gpu\b", text):
        return None
    return None if len({bool(each.name) for each in found}) > 1 else found
