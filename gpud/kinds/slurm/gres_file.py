"""gres.conf: which of its lines name this node's devices, and the least edit that mends them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpud.host.errors import HostError
from gpud.kinds.gpu.nodes import CAPS_FOLDER
from gpud.kinds.slurm.gres import Device, Naming


@dataclass(frozen=True)
class Line:
    text: str
    keys: Mapping[str, str]
    """In lower case."""
    nodes: Sequence[str]
    file_sets: Sequence[Sequence[str]]
    """One for each device that the line names."""

    def devices(self, present: Sequence[Device]) -> list[Device] | None:
        """None if it names something that is not there."""
        found = self.remaining(present)
        return found if len(found) == len(self.file_sets) else None

    def remaining(self, present: Sequence[Device]) -> list[Device]:
        return [
            device
            for files in self.file_sets
            for device in present
            if _are_its_files(files, device) and device.may_be_called(self.keys.get("type", ""))
        ]


@dataclass(frozen=True)
class GresFile:
    path: str
    node_name: str
    lines: Sequence[Line]

    @classmethod
    def parse(cls, path: str, node_name: str, text: str) -> GresFile:
        lines = re.findall(r"(?:\\\n|[^\n])*\n|.+", text)
        return cls(path, node_name, [_parse(line) for line in lines])

    @property
    def text(self) -> str:
        return "".join(line.text for line in self.lines)

    @cached_property
    def gpu_lines(self) -> list[Line]:
        return [each for each in self._ours() if each.keys.get("name") == "gpu" and each.file_sets]

    @property
    def detects(self) -> bool:
        """A line for this node overrides the one for all."""
        lines = sorted(self._ours(), key=lambda line: bool(line.nodes))
        modes = [line.keys["autodetect"] for line in lines if "autodetect" in line.keys]
        return bool(modes) and modes[-1].lower() != "off"

    @property
    def is_explicit(self) -> bool:
        """Its lines are all that slurmd knows of the GPUs."""
        includes = any(line.text.lower().split()[:1] == ["include"] for line in self.lines)
        return bool(self.gpu_lines) and not self.detects and not includes

    def types(self, present: Sequence[Device]) -> dict[tuple[str, str], str]:
        return {
            device.sort: line.keys["type"]
            for line in self.gpu_lines
            for device in line.remaining(present)
            if "type" in line.keys
        }

    def stale(self, present: Sequence[Device]) -> list[Line]:
        return [line for line in self.gpu_lines if line.devices(present) is None]

    def unlisted(self, present: Sequence[Device]) -> list[Device]:
        listed = {device for line in self.gpu_lines for device in line.devices(present) or ()}
        return [device for device in present if device not in listed]

    def disagreements(self, present: Sequence[Device]) -> list[str]:
        unlisted = self.unlisted(present) if self.is_explicit else []
        return [
            *(f"no such device: {line.text.strip()}" for line in self.stale(present)),
            *(f"no line for {each.profile or 'the GPU'} at {each.files[-1]}" for each in unlisted),
        ]

    def mended(self, present: Sequence[Device], naming: Naming) -> str:
        """Every line that is still true stays as it is."""
        stale = self.stale(present)
        kept = "".join(line.text for line in self.lines if line not in stale)
        added = [self.line_for(device, naming) for device in self.unlisted(present)]
        if added and kept and not kept.endswith("\n"):
            kept += "\n"
        return kept + "".join(f"{line}\n" for line in added)

    def line_for(self, device: Device, naming: Naming) -> str:
        same_gpu = [
            line
            for line in self.gpu_lines
            if any(device.files[0] in each for each in line.file_sets)
        ]
        carried = {key: value for line in reversed(same_gpu) for key, value in line.keys.items()}
        keys = {
            "NodeName": self.node_name,
            "Name": "gpu",
            "Type": naming.type_of(device),
            "MultipleFiles" if device.profile else "File": ",".join(device.files),
            "Cores": carried.get("cores"),
            "Flags": carried.get("flags"),
        }
        return " ".join(f"{key}={value}" for key, value in keys.items() if value)

    def _ours(self) -> Iterator[Line]:
        return (line for line in self.lines if not line.nodes or self.node_name in line.nodes)


def _parse(text: str) -> Line:
    pairs = re.findall(r'(\w+)\s*=\s*("[^"]*"|\S+)', text.replace("\\\n", "").partition("#")[0])
    keys = {key.lower(): value.strip('"') for key, value in pairs}
    several = _expand(keys.get("multiplefiles", ""))
    file_sets = [several] if several else [[file] for file in _expand(keys.get("file", ""))]
    return Line(text, keys, _expand(keys.get("nodename", "")), file_sets)


def _are_its_files(files: Sequence[str], device: Device) -> bool:
    caps = {file for file in files if file.startswith(CAPS_FOLDER)}
    return device.files[-1] in files and caps <= {*device.files}


def _expand(hostlist: str) -> list[str]:
    """Slurm writes lists of files as it does lists of nodes."""
    if "[" not in hostlist:
        return [name for name in hostlist.split(",") if name]
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
    from ClusterShell.RangeSet import RangeSetException

    try:
        return list(NodeSet(hostlist, resolver=RESOLVER_NOGROUP))
    except (NodeSetException, RangeSetException) as error:
        raise HostError(
            f"a file of Slurm has a broken list: {hostlist}", "correct that line"
        ) from error
