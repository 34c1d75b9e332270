"""What the programs of NVIDIA's services do to the GPUs, told from each unit's command."""

from __future__ import annotations

import posixpath

from gpud.sim import docker
from gpud.sim.machine import Machine
from gpud.sim.state import NodeState, SimUnit

MIG_MANAGER = "nvidia-mig-manager.service"
MIG_MANAGER_COMMAND = "/bin/bash /etc/nvidia-mig-manager/service.sh"


def started(machine: Machine, name: str, unit: SimUnit) -> None:
    command = unit.settings["ExecStart"][0]
    program, *arguments = command.replace("%n", name).split()
    program = posixpath.basename(program)
    if command == MIG_MANAGER_COMMAND:
        _apply_mig_config(machine.state, unit)
    elif program == "dcgm-exporter":
        process = machine.spawn(program)
        process.unit, process.opens_gpus = name, True
    elif program == "docker" and "--name" in arguments:
        docker.run_attached(machine, name, arguments)


def _apply_mig_config(state: NodeState, unit: SimUnit) -> None:
    """Of its layouts, only the one that it is shipped with is simulated."""
    unit.active = "inactive"
    selected = [each for each in unit.settings["Environment"] if "SELECTED_CONFIG" in each]
    if "all-disabled" not in selected[-1]:
        return
    for gpu in state.gpus:
        if gpu.mig and any(process.gpu == gpu.uuid for process in state.processes):
            unit.active = "failed"
        else:
            gpu.instances.clear()
            gpu.mig = gpu.pending_mig = False
