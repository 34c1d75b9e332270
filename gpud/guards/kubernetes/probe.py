"""Kubernetes as one node shows it: kubelet, its pods' devices, and NVIDIA's helpers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpud.guards.kubernetes.kubelet import Grant, read_grants
from gpud.host.base import Host, Process
from gpud.host.errors import HostError
from gpud.system.wording import abridged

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


@dataclass(frozen=True)
class Kubernetes:
    kubelets: tuple[Process, ...]
    units: Mapping[str, str]
    """The program in each unit of kubelet and of what could be its runtime."""
    mig_manager: Process | None
    dynamic_mig: Process | None
    """The DRA driver, if it makes and destroys MIG devices itself."""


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
