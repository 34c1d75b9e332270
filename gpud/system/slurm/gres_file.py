"""gres.conf: which of its lines name this node's devices, and the least edit that mends them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from gpud.system.gpu.nodes import CAPS_FOLDER
from gpud.system.slurm.conf_lines import Line, expand
from gpud.system.slurm.gres import Device


class Listed(NamedTuple):
    """One device as a line gives it. A line with a range of files gives several."""

    line: Line
    files: Sequence[str]

    @property
    def type(self) -> str:
        return self.line.keys.get("type", "")

    def names(self, device: Device) -> bool:
        caps = {file for file in self.files if file.startswith(CAPS_FOLDER)}
        return bool(device.files) and device.files[-1] in self.files and caps <= {*device.files}

    def among(self, present: Sequence[Device]) -> Device | None:
        return next((device for device in present if self.names(device)), None)


@dataclass(frozen=True)
class GresFile:
    path: str
    node_name: str
    lines: Sequence[Line]
    needs_types: bool = False
    """slurm.conf gives types, so slurmd passes over a line that has none."""
    strict: bool = False
    """A type that states another profile is wrong, since gpud has put another device there."""
    exists: bool = True
    secret: str = ""
    """Why a plan must not show it."""

    @property
    def text(self) -> str:
        return "".join(line.text for line in self.lines if not line.included)

    @cached_property
    def listed(self) -> list[Listed]:
        """In the order in which slurmd reads them."""
        found = []
        for line in self._ours:
            if line.keys.get("name", "").lower() != "gpu":
                continue
            several = expand(line.keys.get("multiplefiles", ""))
            singles = expand(line.keys.get("file") or line.keys.get("files", ""))
            if several:
                found.append(Listed(line, several))
            elif not singles and not self.detection:
                # slurmd hands out nothing for it, and does not start if other lines have files.
                found.append(Listed(line, []))
            found += [Listed(line, [file]) for file in singles]
        return found

    @cached_property
    def detection(self) -> str:
        """The value of AutoDetect, or empty. A line for this node overrides the one for all."""
        modes = [
            each.keys["autodetect"].lower() for each in self._ours if "autodetect" in each.keys
        ]
        return modes[-1] if modes and modes[-1] != "off" else ""

    @property
    def node_settings(self) -> list[str]:
        """What a GPU line says of the whole node, as lines that can outlast it."""
        if any(each.line.keys.get("autodetect", "").lower() == "off" for each in self.listed):
            return [f"NodeName={self.node_name} AutoDetect=off"]
        return []

    @property
    def is_explicit(self) -> bool:
        """Its lines are all that slurmd knows of the GPUs."""
        return bool(self.listed) and not self.detection

    def as_counted(self, present: Sequence[Device]) -> list[Device]:
        """A line that names an instance and none of its computes makes one device of it."""
        counted: dict[object, Device] = {}
        for device in present:
            if device.profile and device.files and not self.detection:
                instance = device._replace(
                    files=device.files[:2],
                    profile=device.profile.rpartition("c.")[2],
                    ids=(device.ids[0], None),
                )
                if any(each.names(instance) for each in self.listed):
                    counted.setdefault(instance.files, instance)
                    continue
            counted[len(counted)] = device
        return list(counted.values())

    def types(self, present: Sequence[Device]) -> dict[Device, str]:
        """Of the devices that a line names, and gives a type that can stay."""
        return {
            device: each.type
            for each in self.listed
            if (device := each.among(present)) and each.type and not self._fault(each, present)
        }

    def disagreements(self, present: Sequence[Device]) -> list[str]:
        faults = [
            f"{fault}: {each.line.text.strip()}"
            for each in self.listed
            if (fault := self._fault(each, present))
        ]
        for device in self._unlisted(present) if self.is_explicit else ():
            where = f" at {device.files[-1]}" if device.files else ""
            faults.append(f"no line for {device.profile or 'the GPU'}{where}")
        return list(dict.fromkeys(faults))

    def without_stale(self, present: Sequence[Device]) -> GresFile:
        stale = [each.line for each in self.listed if self._fault(each, present)]
        return replace(self, lines=[line for line in self.lines if line not in stale])

    def mended(self, types: Mapping[Device, str]) -> str:
        """Each device keeps its position: a new one takes that of one that is gone from its GPU."""
        present = list(types)
        true = self.without_stale(present)
        to_write = true._unlisted(present)
        new = self._unlisted(present)
        texts = []
        for line in (line for line in self.lines if not line.included):
            if line in true.lines:
                texts.append(line.text)
                continue
            for each in (each for each in self.listed if each.line is line):
                heirs = (device for device in new if device.files[0] in each.files)
                device = each.among(present) or next((d for d in heirs if d in to_write), None)
                if device and device in to_write:
                    to_write.remove(device)
                    texts.append(f"{self.line_for(device, types[device], bool(line.nodes))}\n")
        texts += [f"{self.line_for(device, types[device])}\n" for device in to_write]
        texts += [f"{each}\n" for each in self.node_settings if each not in true.node_settings]
        # The file's last line may lack its newline, and may no longer be the last.
        return "".join(each.removesuffix("\n") + "\n" for each in texts[:-1]) + "".join(texts[-1:])

    def line_for(self, device: Device, type_name: str, names_node: bool = True) -> str:
        same_gpu = [each.line for each in self.listed if device.files[0] in each.files]
        carried = {key: value for line in reversed(same_gpu) for key, value in line.keys.items()}
        # Links describe one device: a MIG device has none of its GPU's.
        own = next((each.line.keys for each in self.listed if each.names(device)), {})
        keys = {
            "NodeName": self.node_name if names_node else None,
            "Name": "gpu",
            "Type": type_name,
            "MultipleFiles" if device.profile else "File": ",".join(device.files),
            "Cores": carried.get("cores"),
            "CPUs": None if "cores" in carried else carried.get("cpus"),
            "Flags": carried.get("flags"),
            "Links": own.get("links"),
        }
        return " ".join(f"{key}={value}" for key, value in keys.items() if value)

    def _fault(self, listed: Listed, present: Sequence[Device]) -> str | None:
        if not listed.files:
            return "no File"
        device = listed.among(present)
        if device is None:
            return "no such device"
        if self.strict and device.is_misnamed_as(listed.type):
            return f"the device is now {device.profile or 'a whole GPU'}"
        if self.needs_types and not listed.type and not self.detection:
            return "no Type, though slurm.conf gives types"
        return None

    def _unlisted(self, present: Sequence[Device]) -> list[Device]:
        return [device for device in present if not any(each.names(device) for each in self.listed)]

    @cached_property
    def _ours(self) -> list[Line]:
        """slurmd reads the lines for every node before those that name this one."""
        for_all = [line for line in self.lines if not line.nodes]
        return for_all + [line for line in self.lines if self.node_name in line.nodes]
