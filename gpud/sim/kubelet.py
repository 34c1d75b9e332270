"""The simulated kubelet. Its pods outlive it, and keep their devices even while idle."""

from __future__ import annotations

import hashlib
import json
import uuid
from collections.abc import Sequence

from gpud.host.errors import HostError
from gpud.sim.driver import mig_devices
from gpud.sim.machine import Machine
from gpud.sim.state import NodeState, SimProcess
from gpud.sim.workloads import SimPod

UNIT = "kubelet.service"
RUNTIME = "containerd.service"
DRA_DRIVER = "gpu.nvidia.com"
DEVICE_RECORDS = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
POD_LOGS = "/var/log/pods"


def start(machine: Machine) -> bool:
    machine.spawn("kubelet").unit = UNIT
    return True


def start_runtime(machine: Machine) -> bool:
    machine.spawn("containerd").unit = RUNTIME
    return True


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


def end_pod(state: NodeState, pod: SimPod) -> None:
    """Its logs, its cgroup and its line in kubelet's records stay."""
    state.processes[:] = [each for each in state.processes if each.pid != pod.pid]


def running_pods(state: NodeState) -> list[SimPod]:
    pids = {each.pid for each in state.processes}
    return [pod for pod in state.kubelet.pods if pod.pid in pids]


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


def _pids(state: NodeState) -> list[int]:
    return [each.pid for each in state.processes if each.unit == UNIT]


def virtual_files(state: NodeState) -> dict[str, str]:
    """Under /proc and /sys."""
    kubelet, running = state.kubelet, running_pods(state)
    found = dict(kubelet.proc)
    for pod in kubelet.pods:
        cgroup = (
            "/sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice"
            f"/kubepods-burstable-pod{pod.uid.replace('-', '_')}.slice"
        )
        found[f"{cgroup}/cgroup.procs"] = ""
        if pod in running:
            container = hashlib.sha256(pod.uid.encode()).hexdigest()
            found[f"{cgroup}/cri-containerd-{container}.scope/cgroup.procs"] = f"{pod.pid}\n"
    for pid in _pids(state):
        found[f"/proc/{pid}/cmdline"] = "\0".join(["/usr/bin/kubelet", *kubelet.arguments, ""])
        found[f"/proc/{pid}/root{DEVICE_RECORDS}"] = kubelet.records or _device_records(state)
        found[f"/proc/{pid}/root{kubelet.root_dir}/dra_manager_state"] = _claim_records(running)
    return found


def _device_records(state: NodeState) -> str:
    entries = [
        {"PodUID": pod.uid, "ResourceName": pod.resource, "DeviceIDs": {"-1": pod.devices}}
        for pod in state.kubelet.pods
        if not pod.claims and pod.devices
    ]
    return json.dumps({"Data": {"PodDeviceEntries": entries or None}, "Checksum": 1})


def _claim_records(pods: Sequence[SimPod]) -> str:
    claims: list[object] = [
        {"PodUIDs": {pod.uid: {}}, "DriverState": {pod.resource: {}}} for pod in pods if pod.claims
    ]
    return json.dumps({"Data": json.dumps({"ClaimInfoStateList": claims}), "Checksum": 1})


def answer(state: NodeState, socket: str, method: str) -> bytes:
    kubelet = state.kubelet
    path = f"{kubelet.root_dir}/pod-resources/kubelet.sock"
    if socket not in [f"/proc/{pid}/root{path}" for pid in _pids(state)]:
        raise HostError(f"cannot open {socket}: No such file or directory")
    if not state.privileged:
        raise HostError(f"cannot open {socket}: Permission denied", "run gpud as root")
    if not kubelet.answers:
        raise HostError("Deadline Exceeded")
    if method != "/v1.PodResourcesLister/List":
        raise HostError(f"unknown method {method}")
    return encode_pods(running_pods(state) if kubelet.knows_its_pods else [], kubelet.lists_claims)


def encode_pods(pods: Sequence[SimPod], lists_claims: bool = True) -> bytes:
    listing = b""
    for pod in pods:
        namespace, _, name = pod.name.partition("/")
        container = encode_field(1, "main")
        for device in [] if pod.in_init_container else pod.devices:
            if not pod.claims:
                container += encode_field(
                    2, encode_field(1, pod.resource) + encode_field(2, device)
                )
            elif lists_claims:
                claimed = (
                    encode_field(2, pod.resource)
                    + encode_field(3, "dgx01")
                    + encode_field(4, device)
                )
                container += encode_field(
                    5, encode_field(2, f"{name}-claim") + encode_field(4, claimed)
                )
        listing += encode_field(
            1, encode_field(1, name) + encode_field(2, namespace) + encode_field(3, container)
        )
    return listing


def encode_field(number: int, content: str | bytes) -> bytes:
    """Text or a message, in protobuf's encoding."""
    data = content.encode() if isinstance(content, str) else content
    head, length = [number << 3 | 2], len(data)
    while length >= 128:
        head.append(length % 128 + 128)
        length //= 128
    return bytes([*head, length]) + data
