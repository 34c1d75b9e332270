"""gpud's own CDI spec, which gives containers the slices by their names.

It never lists a name that the list of slices lacks: a name leaves it first, and enters it last.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from gpud.core.steps import Step
from gpud.core.store import RUNTIME_FOLDER
from gpud.host.base import Host, as_bytes
from gpud.host.errors import HostError
from gpud.system.commands import Command
from gpud.system.gpu.driver import loaded_driver
from gpud.system.gpu.nodes import MIG_MINORS, gpu_node, read_cap_nodes
from gpud.system.gpu.slices import SLICE_KIND, SLICE_VARIABLE, Slice, read_slices, write_slices

# Not in /etc/cdi, where it would outlast a boot and name whatever is made after that.
SLICE_SPEC = "/var/run/cdi/gpud.json"
TOOLKIT = "nvidia-ctk"

_STAMP = f"{RUNTIME_FOLDER}/cdi-stamp"
# The newest that Podman 4.3 reads. An engine refuses a whole spec for one key that it lacks.
_VERSION = "0.5.0"
_EDITS = "env", "deviceNodes", "hooks", "mounts"
_GENERATE = Command(
    (TOOLKIT, "cdi", "generate", "--format=json"),
    f"run `{TOOLKIT} cdi generate` by hand to see why",
    killable=False,
)


@dataclass(frozen=True)
class SliceSpec:
    exists: bool = False
    names: frozenset[str] = frozenset()
    is_fresh: bool = False
    """It is as gpud wrote it, for these slices, this driver and this toolkit."""


def read_slice_spec(host: Host) -> SliceSpec:
    text = host.read_text(SLICE_SPEC)
    if text is None:
        return SliceSpec()
    names = frozenset(device["name"] for device in _parsed(text)["devices"])
    return SliceSpec(True, names, host.read_text(_STAMP) == _stamp(host, text))


def _parsed(text: str) -> dict[str, Any]:
    """Without devices if it is damaged."""
    try:
        spec: dict[str, Any] = json.loads(text)
        if all(isinstance(device["name"], str) for device in spec["devices"]):
            return spec
    except (ValueError, KeyError, TypeError):
        pass
    return {"devices": []}


def _stamp(host: Host, text: str) -> str:
    """Changes with all that the toolkit's answer depends on, and takes no process to work out."""
    try:
        libraries = [each["hostPath"] for each in _parsed(text)["containerEdits"]["mounts"]]
    except (KeyError, TypeError):
        libraries = []
    # The toolkit leaves out a node that is not there yet, as /dev/nvidia-uvm may not be at boot.
    paths = *map(str, libraries), "/dev/nvidia-uvm", "/dev/nvidia-modeset"
    toolkit = host.stat(f"/usr/bin/{TOOLKIT}")
    present = [path for path in paths if host.stat(path)]
    facts = text, read_slices(host), loaded_driver(host), toolkit and toolkit.modified, present
    return hashlib.sha256(as_bytes(repr(facts))).hexdigest()


@dataclass(frozen=True)
class WriteSpec:
    def run(self, host: Host) -> None:
        slices, caps = read_slices(host), read_cap_nodes(host)
        if not slices:
            return keep_only(host, ())
        devices = []
        for each in slices:
            keys = (each.minor, each.instance_id, None), (each.minor, *each.ids)
            if not all(key in caps for key in keys):
                raise HostError(f"{MIG_MINORS} has no nodes for {each.name}", "see `gpud doctor`")
            nodes = [{"path": path} for path in (gpu_node(each.minor), *(caps[k] for k in keys))]
            edits = {"deviceNodes": nodes, "env": [f"{SLICE_VARIABLE}{each.name}={each.uuid}"]}
            devices.append({"name": each.name, "containerEdits": edits})
        spec = {"cdiVersion": _VERSION, "kind": SLICE_KIND, "devices": devices}
        text = _write(host, {**spec, "containerEdits": _for_the_driver(host)})
        host.write_text(_STAMP, _stamp(host, text), 0o644)
        return None


def _for_the_driver(host: Host) -> dict[str, Any]:
    """The libraries, control nodes and hooks that NVIDIA gives every container."""
    try:
        edits = json.loads(_GENERATE.output(host))["containerEdits"]
        return {key: edits[key] for key in _EDITS if key in edits}
    except (ValueError, KeyError, TypeError) as error:
        raise HostError(f"{TOOLKIT} printed no CDI spec", _GENERATE.fix) from error


def _write(host: Host, spec: dict[str, Any]) -> str:
    text = json.dumps(spec, indent=1) + "\n"
    host.write_text(SLICE_SPEC, text, 0o644)
    return text


def keep_only(host: Host, kept: Collection[Slice]) -> None:
    """Needs no toolkit, so that nothing can hold a withdrawal up."""
    if (text := host.read_text(SLICE_SPEC)) is not None:
        spec, names = _parsed(text), {each.name for each in kept}
        devices = [device for device in spec["devices"] if device["name"] in names]
        if not devices:
            # The engines refuse a spec without a device.
            host.remove(SLICE_SPEC)
        elif devices != spec["devices"]:
            _write(host, {**spec, "devices": devices})
    if {*kept} != {*read_slices(host)}:
        write_slices(host, kept)


def add_slice(host: Host, new: Slice) -> None:
    """In place of any that has its name or its device."""
    others = [
        each
        for each in read_slices(host)
        if each.name != new.name and (each.pci, each.ids) != (new.pci, new.ids)
    ]
    keep_only(host, others)
    write_slices(host, [*others, new])


@dataclass(frozen=True)
class _Withdraw:
    slices: tuple[Slice, ...]

    def run(self, host: Host) -> None:
        keep_only(host, [each for each in read_slices(host) if each not in self.slices])


@dataclass(frozen=True)
class _GiveBack:
    slices: tuple[Slice, ...]

    def run(self, host: Host) -> None:
        taken = {each.name for each in read_slices(host)}
        for each in self.slices:
            if each.name not in taken:
                add_slice(host, each)


def withdrawal(resource: str, slices: Iterable[Slice], reason: str) -> Step:
    gone = tuple(sorted(slices))
    names = ", ".join(each.name for each in gone)
    return Step(
        resource,
        "withdraw-name",
        f"withdraw the name{'s' * (len(gone) > 1)} {names}",
        reason,
        _Withdraw(gone),
        disrupts=(),
        subject=names,
        undo=_GiveBack(gone),
    )
