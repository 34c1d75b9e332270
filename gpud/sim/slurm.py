"""The simulated Slurm: the controller with its jobs and commands, and this node's slurmd."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from gpud.host.base import Completed
from gpud.sim.boards import gpu_models
from gpud.sim.driver import device_nodes, mig_devices, row_of
from gpud.sim.machine import Machine, Program
from gpud.sim.state import NodeState
from gpud.sim.workloads import SimSlurm

SLURMD = "slurmd.service"
SLURMCTLD = "slurmctld.service"
DEFAULTS = "/etc/default/slurmd"
GRES_CONF = "/etc/slurm/gres.conf"

UNREACHABLE = "error: Unable to contact slurm controller (connect failure)\n"
_UNCONFIGURED = "fatal: Could not establish a configuration source\n"

_Command = Callable[[SimSlurm, Machine, Sequence[str]], Completed]


class _Found(NamedTuple):
    name: str
    held_as: int
    files: list[str]
    rank: int = 0


def programs(state: NodeState) -> dict[str, Program]:
    slurm = state.slurm
    if slurm is None:
        return {}
    commands, daemons = (
        f"{slurm.prefix}/{each}/" if slurm.prefix else "" for each in ("bin", "sbin")
    )
    found: dict[str, Program] = {
        f"{commands}scontrol": partial(_configured, scontrol, slurm),
        f"{commands}squeue": partial(_configured, squeue, slurm),
    }
    if slurm.name:
        found[f"{daemons}slurmd"] = lambda machine, args: _version(slurm)
    return found


def end_jobs(state: NodeState) -> None:
    if state.slurm:
        state.slurm.jobs.clear()
    state.processes[:] = [each for each in state.processes if not each.slurm_job]


def remove_runtime_folder(machine: Machine) -> None:
    """From Slurm 23.11 on, the unit takes the link to the cache with it when it stops."""
    slurm = machine.state.slurm
    if machine.cluster and slurm and slurm.version >= (23, 11, 0):
        machine.state.files.pop("/run/slurm/conf", None)


def _configured(
    command: _Command, slurm: SimSlurm, machine: Machine, args: Sequence[str]
) -> Completed:
    known = ["/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf"]
    if named := machine.variables.get("SLURM_CONF"):
        known = [named]
    fetches = not named and machine.cluster and "SLURM_CONF_SERVER" in machine.variables
    if not fetches and all(machine.text(machine.follow(path)) is None for path in known):
        return Completed(1, stderr=_UNCONFIGURED)
    args = [word for word in args if word != "--all"]
    answer = machine.cluster and machine.cluster.answer(machine, command.__name__, args)
    return answer or command(slurm, machine, args)


def _version(slurm: SimSlurm) -> Completed:
    return Completed(0, "slurm-wlm {}.{:02}.{}\n".format(*slurm.version))


def scontrol(slurm: SimSlurm, machine: Machine, args: Sequence[str]) -> Completed:
    if args == ["show", "aliases"]:
        return Completed(0, f"{slurm.name}\n" if slurm.has_alias else "")
    if args == ["--version"]:
        return _version(slurm)
    slurm.requests += 1
    if not slurm.answers:
        return Completed(1, stderr=f"slurm_load_node {UNREACHABLE}")
    other = slurm.neighbour
    if other and {other.name, f"NodeName={other.name}"} & {*args}:
        return scontrol(other, machine, args)
    match args:
        case ["show", "config"]:
            same = machine.text(f"{slurm.folder}/slurm.conf") == slurm.conf
            return Completed(0, f"HASH_VAL                = {'Match' if same else 'Different'}\n")
        case ["--details", "show", "node"]:
            return Completed(0, "".join(map(describe, filter(None, (slurm, other)))))
        case ["--details", "show", "node", name] if name == slurm.name:
            return Completed(0, describe(slurm))
        case ["--details", "show", "node", name]:
            return Completed(1, f"Node {name} not found\n")
        case ["--details", "show", "job", job_id]:
            return _describe_job(slurm, job_id)
        case ["update", node, *settings] if node == f"NodeName={slurm.name}":
            return _update(slurm, machine, settings)
        case _:
            return _reservations(slurm, machine, args)


def _update(slurm: SimSlurm, machine: Machine, settings: Sequence[str]) -> Completed:
    match settings:
        case ["State=DRAIN", reason]:
            machine.mutate("drain", _set, slurm, True, reason.removeprefix("Reason="))
        case ["State=UNDRAIN"] if not slurm.invalid:
            machine.mutate("undrain", _set, slurm, False, slurm.reason if slurm.down else "")
        case ["State=RESUME"] if not slurm.invalid:
            machine.mutate("resume", _resume, slurm)
        case _:
            return Completed(1, stderr="slurm_update error: Invalid node state specified\n")
    return Completed(0)


def _reservations(slurm: SimSlurm, machine: Machine, args: Sequence[str]) -> Completed:
    keys = dict(word.split("=", 1) for word in args if "=" in word)
    name = keys.get("ReservationName", args[-1])
    match args[:2]:
        case ["show", "reservation"] if name in slurm.reservations:
            nodes = slurm.reservations[name]
            return Completed(0, f"ReservationName={name} Duration=365-00:00:00\n   Nodes={nodes}\n")
        case ["show", "reservation"]:
            return Completed(1, f"Reservation {name} not found\n")
        case ["create", "reservation"] if name in slurm.reservations:
            return Completed(
                1, stderr="Error creating the reservation: Duplicate reservation name\n"
            )
        case ["create", "reservation"]:
            machine.mutate("reserve", slurm.reservations.update, {name: keys["Nodes"]})
        case ["delete", _] if name in slurm.reservations:
            machine.mutate("unreserve", slurm.reservations.pop, name)
        case _:
            return Completed(1, stderr="slurm_update error: Invalid node name specified\n")
    return Completed(0)


def _resume(slurm: SimSlurm) -> None:
    slurm.drained, slurm.down, slurm.reason = False, False, ""


def _set(slurm: SimSlurm, drained: bool, reason: str) -> None:
    slurm.drained, slurm.reason = drained, reason


def describe(slurm: SimSlurm) -> str:
    states = {job.state for job in slurm.jobs}
    base = "DOWN" if slurm.down else "MIXED" if "RUNNING" in states else "IDLE"
    flags = {
        "COMPLETING": "COMPLETING" in states,
        "DRAIN": slurm.drained,
        "DYNAMIC_NORM": slurm.dynamic,
        "INVALID_REG": slurm.invalid,
        slurm.reboot: bool(slurm.reboot),
    }
    used = sum(len(job.holds) for job in slurm.jobs if job.state == "RUNNING")
    state = "+".join([base, *filter(flags.get, flags)])
    lines = [
        f"NodeName={slurm.name} Arch=x86_64 CoresPerSocket=56",
        f"Gres={slurm.shown_gres or slurm.gres}(S:0-1)" if slurm.gres else "Gres=(null)",
        f"GresUsed=gpu:(null):{used}(IDX:N/A)",
        f"NodeAddr={slurm.hostname or slurm.name} NodeHostName={slurm.hostname or slurm.name}",
        f"State={state} ThreadsPerCore=2 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A",
        f"BootTime=2025-01-01T00:00:00 SlurmdStartTime=2025-01-01T00:00:{slurm.slurmd_started}",
    ]
    if slurm.reason:
        lines.append(f"Reason={slurm.reason} [root@2025-01-01T00:00:00]")
    if slurm.version >= (25, 5, 0):
        lines.append("Topology=tree:leaf1")
    return "\n   ".join(lines) + "\n\n"


def _describe_job(slurm: SimSlurm, job_id: str) -> Completed:
    job = next((job for job in slurm.jobs if str(job.id) == job_id), None)
    if job is None:
        return Completed(1, stderr="slurm_load_jobs error: Invalid job id specified\n")
    total = f"gpu:{len(job.holds)}" if job.holds else "(null)"
    indexes = [str(n) for n, held in enumerate(slurm.positions) if held in job.holds]
    # The devices of a job that is ending are no longer shown.
    here = f"{total}(IDX:{','.join(indexes)})" if job.holds and job.state != "COMPLETING" else ""
    return Completed(
        0,
        f"JobId={job.id} JobName=train\n   UserId={job.user}(1000) GroupId={job.user}(1000)\n"
        f"   JobState={job.state} Reason=None Dependency=(null)\n   JOB_GRES={total}\n"
        f"     Nodes={slurm.name} CPU_IDs=0-7 Mem=0 GRES={here}\n   WorkDir=/home/{job.user}\n\n",
    )


def squeue(slurm: SimSlurm, machine: Machine, args: Sequence[str]) -> Completed:
    slurm.requests += 1
    if not slurm.answers:
        return Completed(1, stderr=f"slurm_load_jobs {UNREACHABLE}")
    if slurm.neighbour and f"--nodelist={slurm.neighbour.name}" in args:
        return squeue(slurm.neighbour, machine, args)
    if "--states=PENDING" in args:
        return Completed(0)
    states = next(word for word in args if word.startswith("--states="))
    form = next(word for word in args if word.startswith("--format=")).partition("=")[2]
    form = form.replace("%S", "2025-01-01T00:00:00")
    rows = [
        re.sub("%[iA]", str(job.id), form).replace("%u", job.user)
        for job in slurm.jobs
        if job.state in states and not job.hidden
    ]
    return Completed(0, "".join(f"{row}\n" for row in rows))


def start_slurmctld(machine: Machine) -> bool:
    return machine.cluster is None or machine.cluster.start_controller()


def slurmd_runs(machine: Machine) -> bool:
    return any(each.unit == SLURMD for each in machine.state.processes)


def start_slurmd_anew(machine: Machine) -> None:
    """As `scontrol reconfigure` does from Slurm 23.11 on."""
    state = machine.state
    state.processes[:] = [each for each in state.processes if each.unit != SLURMD]
    if not start_slurmd(machine):
        state.units[SLURMD].active, state.units[SLURMD].result = "failed", "exit-code"


def start_slurmd(machine: Machine) -> bool:
    slurm = machine.state.slurm
    if slurm is None:
        return True
    if machine.cluster:
        machine.cluster.before_slurmd(machine)
    text = re.sub("#.*", "", machine.text(machine.follow(f"{slurm.folder}/gres.conf")) or "")
    text = re.sub(r"\\[^\S\n]*\n", "", text)
    slurm.detected = "AutoDetect=nvml" in text
    has_empty_gpu = any(gpu.mig and not mig_devices(gpu) for gpu in machine.state.gpus)
    if slurm.detected and has_empty_gpu and slurm.version < (23, 2, 0):
        return False
    found = _present(machine, slurm) if slurm.detected else _read_lines(machine, slurm, text)
    if found is None:
        return False
    machine.spawn("slurmd").unit = SLURMD
    slurm.found, slurm.slurmd_started = [each.name for each in found], machine.state.next_serial()
    taken = [found[number] for number in _taken(slurm)]
    if slurm.detected:
        taken.sort(key=lambda each: (each.rank, found.index(each)))
    slurm.positions = [each.held_as for each in taken]
    if slurm.has_rebooted:
        slurm.has_rebooted, slurm.down = False, True
        slurm.reason = slurm.reason or "Node unexpectedly rebooted"
    register(slurm)
    return True


def register(slurm: SimSlurm) -> None:
    """When slurmd starts, and when the controller does."""
    has, configured = len(_taken(slurm)), len(counted_types(slurm.gres))
    if slurm.own_gres is not None:
        alike = Counter(counted_types(slurm.own_gres)) & Counter(counted_types(slurm.gres))
        has = min(has, alike.total())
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
    places, names = (
        counted_types(slurm.own_gres or slurm.gres),
        [name.lower() for name in slurm.found],
    )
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
