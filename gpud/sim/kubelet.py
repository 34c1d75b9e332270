"""The simulated kubelet. Its pods outlive it, and keep their devices even while idle."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence

from gpud.host.errors import HostError
from gpud.sim.state import NodeState
from gpud.sim.workloads import SimPod

UNIT = "kubelet.service"
RUNTIME = "containerd.service"
DEVICE_RECORDS = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"


def end_pod(state: NodeState, pod: SimPod) -> None:
    """Its logs, its cgroup and its line in kubelet's records stay."""
    state.processes[:] = [each for each in state.processes if each.pid != pod.pid]


def running_pods(state: NodeState) -> list[SimPod]:
    pids = {each.pid for each in state.processes}
    return [pod for pod in state.kubelet.pods if pod.pid in pids]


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
                container += encode_field(2, _message({1: pod.resource, 2: device}))
            elif lists_claims:
                claimed = _message({2: pod.resource, 3: "dgx01", 4: device})
                container += encode_field(5, _message({2: f"{name}-claim", 4: claimed}))
        listing += encode_field(1, _message({1: name, 2: namespace, 3: container}))
    return listing


def _message(fields: dict[int, str | bytes]) -> bytes:
    return b"".join(encode_field(number, content) for number, content in fields.items())


def encode_field(number: int, content: str | bytes) -> bytes:
    """Text or a message, in protobuf's encoding."""
    data = content.encode() if isinstance(content, str) else content
    head, length = [number << 3 | 2], len(data)
    while length >= 128:
        head.append(length % 128 + 128)
        length //= 128
    return bytes([*head, length]) + data
