"""The simulated Slurm controller, its jobs, and scontrol and squeue."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial

from gpud.host.base import Completed
from gpud.sim.machine import Machine
from gpud.sim.state import NodeState
from gpud.sim.workloads import SimSlurm

SLURMD = "slurmd.service"
GRES_CONF = "/etc/slurm/gres.conf"

_UNREACHABLE = "error: Unable to contact slurm controller (connect failure)\n"
_UNCONFIGURED = "fatal: Could not establish a configuration source\n"

_Command = Callable[[SimSlurm, Machine, Sequence[str]], Completed]


def programs(state: NodeState) -> dict[str, Callable[[Machine, Sequence[str]], Completed]]:
    slurm = state.slurm
    if slurm is None:
        return {}
    commands, daemons = (
        f"{slurm.prefix}/{each}/" if slurm.prefix else "" for each in ("bin", "sbin")
    )
    return {
        f"{commands}scontrol": partial(_configured, _scontrol, slurm),
        f"{commands}squeue": partial(_configured, _squeue, slurm),
        f"{daemons}slurmd": lambda machine, args: _version(slurm),
    }


def end_jobs(state: NodeState) -> None:
    if state.slurm:
        state.slurm.jobs.clear()
    state.processes[:] = [each for each in state.processes if not each.slurm_job]


def _configured(
    command: _Command, slurm: SimSlurm, machine: Machine, args: Sequence[str]
) -> Completed:
    known = ["/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf"]
    if named := machine.variables.get("SLURM_CONF"):
        known = [named]
    if all(machine.text(machine.follow(path)) is None for path in known):
        return Completed(1, stderr=_UNCONFIGURED)
    return command(slurm, machine, [word for word in args if word != "--all"])


def _version(slurm: SimSlurm) -> Completed:
    return Completed(0, "slurm-wlm {}.{:02}.{}\n".format(*slurm.version))


def _scontrol(slurm: SimSlurm, machine: Machine, args: Sequence[str]) -> Completed:
    if args == ["show", "aliases"]:
        return Completed(0, f"{slurm.name}\n" if slurm.has_alias else "")
    if args == ["--version"]:
        return _version(slurm)
    slurm.requests += 1
    if not slurm.answers:
        return Completed(1, stderr=f"slurm_load_node {_UNREACHABLE}")
    other = slurm.neighbour
    if other and {other.name, f"NodeName={other.name}"} & {*args}:
        return _scontrol(other, machine, args)
    match args:
        case ["show", "config"]:
            same = machine.text(f"{slurm.folder}/slurm.conf") == slurm.conf
            return Completed(0, f"HASH_VAL                = {'Match' if same else 'Different'}\n")
        case ["--details", "show", "node", name] if name == slurm.name:
            return Completed(0, _describe(slurm))
        case ["--details", "show", "node", name]:
            return Completed(1, f"Node {name} not found\n")
        case ["--details", "show", "job", job_id]:
            return _describe_job(slurm, job_id)
        case ["update", node, "State=DRAIN", reason] if node == f"NodeName={slurm.name}":
            machine.mutate("drain", partial(_set, slurm, True, reason.removeprefix("Reason=")))
        case ["update", node, "State=UNDRAIN"] if node == f"NodeName={slurm.name}":
            if slurm.invalid:
                return Completed(1, stderr="slurm_update error: Invalid node state specified\n")
            reason = slurm.reason if slurm.down else ""
            machine.mutate("undrain", partial(_set, slurm, False, reason))
        case _:
            return Completed(1, stderr="slurm_update error: Invalid node name specified\n")
    return Completed(0)


def _set(slurm: SimSlurm, drained: bool, reason: str) -> None:
    slurm.drained, slurm.reason = drained, reason


def _describe(slurm: SimSlurm) -> str:
    states = {job.state for job in slurm.jobs}
    base = "DOWN" if slurm.down else "MIXED" if "RUNNING" in states else "IDLE"
    flags = {
        "COMPLETING": "COMPLETING" in states,
        "DRAIN": slurm.drained,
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


def _squeue(slurm: SimSlurm, machine: Machine, args: Sequence[str]) -> Completed:
    slurm.requests += 1
    if not slurm.answers:
        return Completed(1, stderr=f"slurm_load_jobs {_UNREACHABLE}")
    if slurm.neighbour and f"--nodelist={slurm.neighbour.name}" in args:
        return _squeue(slurm.neighbour, machine, args)
    states = next(word for word in args if word.startswith("--states="))
    form = next(word for word in args if word.startswith("--format=")).partition("=")[2]
    form = form.replace("%S", "2025-01-01T00:00:00")
    rows = [
        re.sub("%[iA]", str(job.id), form).replace("%u", job.user)
        for job in slurm.jobs
        if job.state in states and not job.hidden
    ]
    return Completed(0, "".join(f"{row}\n" for row in rows))
