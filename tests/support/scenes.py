"""What happens on a simulated node only when a test sets it up: jobs, pods and leftovers."""

import uuid
from collections.abc import Sequence

from gpud.sim.driver import mig_devices
from gpud.sim.machine import Machine
from gpud.sim.packages import fabric_only
from gpud.sim.slurm import counted_types, register
from gpud.sim.state import NodeState, SimProcess
from gpud.sim.workloads import SimJob, SimPod, SimSlurm

DRA_DRIVER = "gpu.nvidia.com"
POD_LOGS = "/var/log/pods"


def allocate(machine: Machine, holds: list[int], user: str = "alice") -> SimJob | None:
    """None while the node takes no jobs. The job runs nothing on its devices."""
    slurm = machine.state.slurm
    if slurm is None or slurm.drained or slurm.down:
        return None
    slurm.jobs.append(SimJob(machine.state.next_serial(), user, holds))
    return slurm.jobs[-1]


def start_step(machine: Machine, job: SimJob) -> SimProcess:
    step = machine.spawn("slurmstepd")
    step.slurm_job, step.title = True, f"slurmstepd: [{job.id}.batch]\0"
    return step


def restart_controller(slurm: SimSlurm, gres: str) -> None:
    """With another total it kills the jobs that hold GPUs, drained or not."""
    if len(counted_types(gres)) != len(counted_types(slurm.gres)):
        slurm.jobs[:] = [job for job in slurm.jobs if not job.holds]
    slurm.gres = gres
    register(slurm)


def run_pod(
    machine: Machine, name: str, devices: Sequence[str], resource: str = "nvidia.com/gpu"
) -> SimPod:
    """`name` is namespace/name. With a DRA driver for `resource`, the devices are claimed."""
    state = machine.state
    uid = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{name}/{state.next_serial()}"))
    offered = offered_devices(state)
    holds = [held for each in devices for held in offered.get(each.partition("::")[0], ())]
    pod = SimPod(uid, name, resource, list(devices), holds, machine.spawn("pause").pid)
    state.kubelet.pods.append(pod)
    machine.put_file(f"{POD_LOGS}/{name.replace('/', '_')}_{uid}", None, 0o755)
    return pod


def run_helper(machine: Machine, name: str, *arguments: str, variable: str = "") -> SimProcess:
    """One of the programs that NVIDIA runs in a pod on each node."""
    process = machine.spawn(name)
    machine.state.kubelet.proc |= {
        f"/proc/{process.pid}/cmdline": "\0".join([name, *arguments, ""]),
        f"/proc/{process.pid}/environ": f"HOME=/root\0{variable}\0",
    }
    return process


def offered_devices(state: NodeState) -> dict[str, list[int]]:
    """By the names of the device plugin and of the DRA driver, what a pod then holds."""
    offered: dict[str, list[int]] = {}
    for gpu in state.gpus:
        if not gpu.mig:
            offered[gpu.uuid] = offered[f"gpu-{gpu.minor}"] = [-1 - gpu.minor]
        for device, instance, compute in mig_devices(gpu):
            profile = instance.profile.replace(".", "")
            offered[device.uuid] = [compute.serial]
            offered[f"gpu-{gpu.minor}-mig-{profile}-9-{instance.start}"] = [compute.serial]
    return offered


def leave_empty_package(machine: Machine, branch: int) -> None:
    """What becomes of an older branch's Fabric Manager when Ubuntu retires that branch."""
    [version] = fabric_only(machine.state).values()
    machine.state.packages[f"nvidia-fabricmanager-{branch}"] = version
