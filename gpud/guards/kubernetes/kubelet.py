"""Kubernetes as one node shows it: kubelet, its pods' devices, and NVIDIA's helpers.

Asking kubelet takes root, but no credential of the cluster.
"""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from gpud.host.base import Host, Process
from gpud.host.errors import HostError
from gpud.system.wording import abridged

DRA_DRIVER = "gpu.nvidia.com"

# k3s and MicroK8s have kubelet built in.
_KUBELETS = "kubelet", "k3s-server", "k3s-agent", "kubelite"
_RUNTIMES = "containerd", "crio", "cri-dockerd"
_MIG_MANAGER = "nvidia-mig-manager"
_DRA_PLUGIN = "gpu-kubelet-plugin"

# Of cgroup v2 and v1. The names below them differ between the systemd and cgroupfs drivers.
_CGROUP_ROOTS = "/sys/fs/cgroup", "/sys/fs/cgroup/pids"
_GROUP_OF_PODS = re.compile(r"kubepods(-burstable|-besteffort)?(\.slice)?|burstable|besteffort")
_POD = re.compile(r"(?:.*-)?pod([0-9a-f_-]{32,36})(?:\.slice)?")
_CONTAINER = re.compile(r"[0-9a-f]{64}")
_POD_LOGS = "/var/log/pods"
# Go takes any of these for true.
_DYNAMIC_MIG = re.compile(r"\b(DynamicMIG|AllAlpha) *= *(1|t|true)\b", re.IGNORECASE)

_USUAL_ROOT_DIR = "/var/lib/kubelet"
# --root-dir does not move these.
_DEVICE_RECORDS = f"{_USUAL_ROOT_DIR}/device-plugins/kubelet_internal_checkpoint"
_LIST = "/v1.PodResourcesLister/List"
_DEADLINE = 20
_LOADING_GRPC = 40
_CURE = "run gpud as root, and look for the cause in kubelet's log"


@dataclass(frozen=True)
class Kubernetes:
    kubelets: tuple[Process, ...]
    units: Mapping[str, str]
    """The program in each unit of kubelet and of what could be its runtime."""
    mig_manager: Process | None
    dynamic_mig: Process | None
    """The DRA driver, if it makes and destroys MIG devices itself."""


class Grant(NamedTuple):
    """One device of one pod."""

    pod: str
    """namespace/name"""
    resource: str
    """Like nvidia.com/gpu, or for a claim the name of its DRA driver."""
    device: str
    """Empty if kubelet does not tell."""


def read_kubernetes(host: Host) -> Kubernetes:
    """Asks kubelet nothing."""
    names = *_KUBELETS, *_RUNTIMES, "dockerd", _MIG_MANAGER, _DRA_PLUGIN
    # Anyone can give a program such a name, and gpud must open no socket of their choosing.
    processes = [each for each in host.processes_named(names) if each.user == "root"]

    def named(*wanted: str) -> list[Process]:
        return [each for each in processes if each.name in wanted]

    kubelets = named(*_KUBELETS)
    services = [*kubelets, *named(*_RUNTIMES)]
    if named("cri-dockerd"):
        services += named("dockerd")
    return Kubernetes(
        tuple(kubelets),
        {each.unit: each.name for each in services if each.unit},
        next(iter(named(_MIG_MANAGER)), None),
        next((each for each in named(_DRA_PLUGIN) if _has_dynamic_mig(host, each)), None),
    )


def read_pods(host: Host, kubelets: tuple[Process, ...]) -> list[Grant]:
    """Every device that a pod has been given, of any vendor."""
    running = _running_pods(host)
    if running and not kubelets:
        raise HostError(
            f"kubelet is not running, so nothing tells which GPUs its pods have"
            f" ({abridged(running.values())})",
            "start kubelet, or wait for those pods to end",
        )
    return [grant for kubelet in kubelets for grant in read_grants(host, kubelet, running)]


def _has_dynamic_mig(host: Host, plugin: Process) -> bool:
    """Feature gates come by a flag or by a variable."""
    texts = [host.read_text(f"/proc/{plugin.pid}/{name}") for name in ("cmdline", "environ")]
    return any(_DYNAMIC_MIG.search(text or "") for text in texts)


def _running_pods(host: Host) -> dict[str, str]:
    """Their names by UID."""
    uids = [uid for root in _CGROUP_ROOTS for uid in _pods_under(host, root)]
    if not uids:
        return {}
    names = {}
    for folder in host.listdir(_POD_LOGS):
        name, _, uid = folder.rpartition("_")
        names[uid] = name.replace("_", "/")
    return {uid: names.get(uid, f"with UID {uid}") for uid in uids}


def _pods_under(host: Host, cgroup: str) -> Iterator[str]:
    for name in host.listdir(cgroup):
        if _GROUP_OF_PODS.fullmatch(name):
            yield from _pods_under(host, f"{cgroup}/{name}")
        # The cgroup of a pod outlasts its containers, and for good if kubelet has gone.
        elif (pod := _POD.fullmatch(name)) and any(
            _CONTAINER.search(each) for each in host.listdir(f"{cgroup}/{name}")
        ):
            yield pod[1].replace("_", "-")


def read_grants(host: Host, kubelet: Process, running: Mapping[str, str]) -> list[Grant]:
    """`running` has the names of the pods that have a container now, by UID."""
    # The path means what it does to kubelet, which may be in a container itself.
    inside = f"/proc/{kubelet.pid}/root"
    root_dir = _root_dir(host, kubelet)
    socket = f"{root_dir}/pod-resources/kubelet.sock"
    try:
        ask = partial(_ask, host, inside + socket)
        listed = host.isolated(f"kubelet (pid {kubelet.pid})", _DEADLINE + _LOADING_GRPC, ask)
    except HostError as error:
        why = error.reason.removeprefix(f"cannot open {inside}{socket}: ")
        raise HostError(f"kubelet gives no list of pods at {socket}: {why}", _CURE) from error
    if not running:
        return listed

    # The list leaves out init containers, and is empty from kubelet's start until it reaches the
    # API server. Its own records fill those gaps, but hold ended pods too.
    found = list(listed)
    listed_devices = {grant.device for grant in listed}
    for uid, resource, device in _recorded_devices(host, inside + _DEVICE_RECORDS):
        if uid in running and device not in listed_devices:
            found.append(Grant(running[uid], resource, device))

    # Before 1.34 it leaves out claims too. Their records have had several formats.
    claims = host.read_text(f"{inside}{root_dir}/dra_manager_state") or ""
    if DRA_DRIVER in claims:
        with_claims = {grant.pod for grant in listed if "/" not in grant.resource}
        for uid, pod in running.items():
            if uid in claims and pod not in with_claims:
                found.append(Grant(pod, DRA_DRIVER, ""))
    return found


def _root_dir(host: Host, kubelet: Process) -> str:
    words = host.read_text(f"/proc/{kubelet.pid}/cmdline") or ""
    # kubelet reads an underscore in a flag as a hyphen, and the last one counts.
    given: list[str] = re.findall(r"(?<=\0)--root[-_]dir[=\0]([^\0]+)", words)
    if not given:
        return _USUAL_ROOT_DIR
    if given[-1].startswith("/"):
        return posixpath.normpath(given[-1])
    working = host.stat(f"/proc/{kubelet.pid}/cwd")
    return posixpath.normpath(posixpath.join(working.target if working else "/", given[-1]))


def _ask(host: Host, socket: str) -> list[Grant]:
    from google.protobuf.message import DecodeError

    answer = host.call_grpc(socket, _LIST, _DEADLINE)
    try:
        return list(_decode(answer))
    except (DecodeError, UnicodeError) as error:
        raise HostError("its answer cannot be read") from error


def _decode(answer: bytes) -> Iterator[Grant]:
    """The numbers are those of the fields in kubelet's podresources/v1/api.proto."""
    for pod in _fields(answer, 1):
        name = f"{_text(pod, 2)}/{_text(pod, 1)}"
        for container in _fields(pod, 3):
            for devices in _fields(container, 2):
                for device in _fields(devices, 2):
                    yield Grant(name, _text(devices, 1), device.decode())
            for claim in _fields(container, 5):
                for claimed in _fields(claim, 4):
                    # An older kubelet gives only CDI names, like k8s.gpu.nvidia.com/claim=UID.
                    cdi_names = "".join(_text(each, 1) for each in _fields(claimed, 1))
                    driver = _text(claimed, 2) or cdi_names.partition("/")[0].removeprefix("k8s.")
                    yield Grant(name, driver, _text(claimed, 4))


def _fields(message: bytes, number: int) -> list[bytes]:
    """Read without a schema, since generated code is tied to a version of protobuf."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.message import DecodeError
    from google.protobuf.unknown_fields import UnknownFieldSet

    fields = UnknownFieldSet(Empty.FromString(message))
    found = [fields[n].data for n in range(len(fields)) if fields[n].field_number == number]
    if not all(isinstance(each, bytes) for each in found):
        raise DecodeError(f"field {number} is neither text nor a message")
    return found


def _text(message: bytes, number: int) -> str:
    return b"".join(_fields(message, number)[-1:]).decode()


def _recorded_devices(host: Host, path: str) -> list[tuple[str, str, str]]:
    """The pod's UID, the resource and the device."""
    data = host.read(path)
    if data is None:
        return []
    try:
        return [
            (str(entry["PodUID"]), str(entry["ResourceName"]), str(device))
            for entry in json.loads(data)["Data"]["PodDeviceEntries"] or ()
            for on_one_numa_node in entry["DeviceIDs"].values()
            for device in on_one_numa_node
        ]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise HostError(
            f"{path} is damaged, or in a format that gpud does not know",
            "see `journalctl -u kubelet`; if kubelet is well, it needs a newer gpud",
        ) from error
