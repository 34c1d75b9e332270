"""The simulated systemd: what it has loaded of the unit files, and services' lives."""

from __future__ import annotations

from gpud.sim import cachefilesd, docker, gpu_services, ldap, slurm, slurmd
from gpud.sim.driver import is_ampere
from gpud.sim.machine import Machine
from gpud.sim.state import NodeState, SimUnit
from gpud.sim.unit_files import read_unit

FABRIC_MANAGER = "nvidia-fabricmanager.service"
FABRIC_CONFIG = "/usr/share/nvidia/nvswitch/fabricmanager.cfg"

_ON_START = {slurm.SLURMD: slurmd.start_slurmd, docker.CDI_REFRESH: docker.refresh_cdi}
_GPU_CLIENTS = {
    FABRIC_MANAGER: "nv-fabricmanager",
    "nvidia-persistenced.service": "nvidia-persistenced",
    "nvidia-dcgm.service": "nv-hostengine",
    "dcgm.service": "nv-hostengine",
    "cuda-dcgm.service": "nv-hostengine",
    "nvsm.service": "nvsm",
}


def loaded(state: NodeState, name: str) -> SimUnit:
    """One that systemd has not found yet is looked for again."""
    unit = state.units.get(name) or SimUnit()
    if not unit.files:
        fresh, _ = read_unit(state, name)
        unit.files, unit.settings = fresh.files, fresh.settings
    if unit.files:
        state.units[name] = unit
    return unit


def load_state(state: NodeState, name: str, unit: SimUnit) -> str:
    if name in state.masked:
        return "masked"
    if not unit.files:
        return "not-found"
    commands = len(unit.settings.get("ExecStart", ()))
    return (
        "loaded"
        if commands == 1 or (commands and unit.settings.get("Type") == ["oneshot"])
        else "bad-setting"
    )


def reload(state: NodeState) -> None:
    state.storage.loaded_fstab = fstab_text(state)
    docker.reapply_device_rules(state)
    for name, unit in state.units.items():
        fresh, _ = read_unit(state, name)
        unit.files, unit.settings = fresh.files, fresh.settings


def fstab_text(state: NodeState) -> str | None:
    return state.files["/etc/fstab"].content if "/etc/fstab" in state.files else None


def start(machine: Machine, name: str) -> None:
    state, unit = machine.state, loaded(machine.state, name)
    if unit.active in ("active", "activating"):
        return
    reads = [FABRIC_CONFIG] if name == FABRIC_MANAGER else unit.settings.get("EnvironmentFile", [])
    reads = [cachefilesd.CONFIG] if name == cachefilesd.UNIT else reads
    unit.started_with = {**unit.settings, **{path: [machine.text(path) or ""] for path in reads}}
    unit.invocation = state.next_serial()
    unit.active = _fabric_manager_start(state, unit) if name == FABRIC_MANAGER else "active"
    if name == cachefilesd.UNIT:
        unit.active = cachefilesd.start(machine)
    if name == ldap.SSSD:
        unit.active = ldap.start_sssd(machine, unit)
    if "/bin/false" in unit.settings["ExecStart"] or ["crash\n"] in unit.started_with.values():
        unit.active = "failed"
    if unit.active == "active" and name in _ON_START and not _ON_START[name](machine):
        unit.active = "failed"
    if unit.active == "active":
        gpu_services.started(machine, name, unit)
    unit.result = "exit-code" if unit.active == "failed" else "success"
    if unit.active != "active" or name not in _GPU_CLIENTS:
        return
    process = machine.spawn(_GPU_CLIENTS[name])
    process.unit, process.opens_gpus = name, True
    process.lets_go_for_reset = process.name in ("nv-fabricmanager", "nvidia-persistenced")
    for gpu in state.gpus if name == FABRIC_MANAGER else ():
        gpu.nccl_broken, gpu.registered = gpu.registered and not is_ampere(gpu), True


def stop(state: NodeState, name: str) -> None:
    unit = loaded(state, name)
    aborts_jobs = name == FABRIC_MANAGER and unit.active == "active"
    unit.active = "inactive"
    for other in required_by(state, name):
        stop(state, other)
    docker.end_attached(state, name)
    state.processes[:] = [
        each for each in state.processes if each.unit != name and not (aborts_jobs and each.gpu)
    ]


def required_by(state: NodeState, name: str) -> list[str]:
    return [
        other for other, unit in state.units.items() if name in unit.settings.get("Requires", ())
    ]


def fabric_manager_version(state: NodeState) -> str | None:
    return next(
        (version.partition("-")[0] for name, version in state.packages.items() if "fabric" in name),
        None,
    )


def _fabric_manager_start(state: NodeState, unit: SimUnit) -> str:
    version = fabric_manager_version(state) or "0"
    if version >= "575" and " $FM_CONFIG_FILE $FM_PID_FILE" in unit.settings["ExecStart"][0]:
        return "activating"
    has_port = state.switch_port and state.has_infiniband and "ib_umad" in state.modules
    has_switches = state.nvswitches or has_port
    return "active" if version == state.driver and has_switches else "failed"
