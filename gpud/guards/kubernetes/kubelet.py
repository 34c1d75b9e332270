"""What one kubelet has given to pods. Asking takes root, but no credential of the cluster."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

from gpud.host.base import Host, Process
from gpud.host.errors import HostError

DRA_DRIVER = "gpu.nvidia.com"

_USUAL_ROOT_DIR = "/var/lib/kubelet"
# --root-dir does not move these.
_DEVICE_RECORDS = f"{_USUAL_ROOT_DIR}/device-plugins/kubelet_internal_checkpoint"
_LIST = "/v1.PodResourcesLister/List"
_DEADLINE = 20
_LOADING_GRPC = 40
_CURE = "run gpud as root, and look for the cause in kubelet's log"


class Grant(NamedTuple):
    """One device of one pod."""

    pod: str
    """namespace/name"""
    resource: str
    """Like nvidia.com/gpu, or for a claim the name of its DRA driver."""
    device: str
    """Empty if kubelet does not tell."""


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
