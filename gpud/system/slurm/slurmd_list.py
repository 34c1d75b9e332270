"""The list of devices that slurmd makes when it starts, as `slurmd -G` prints it. Pure.

A job's IDX is a position in that list. The lab holds these rules against the real program.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from gpud.system.slurm.gres import Device, Gres, Version
from gpud.system.slurm.gres_file import GresFile

ASKS_DRIVER_FOR_NAMES: Version = (23, 2, 6)
_LISTS_MIG_DEVICES_LAST: Version = (23, 2, 7)
_TAKES_LONG_NAMES: Version = (26, 5, 0)
_LAST = 1 << 16


class Entry(NamedTuple):
    type: str
    device: Device | None
    """None where slurm.conf counts one for which no device was found."""


def detected_profile(device: Device, version: Version) -> str:
    """Where slurmd does not get the name from the driver, it makes one from the usable memory."""
    slices = re.match(r"(\dc\.)?(\dg)", device.profile)
    if slices is None:
        return ""
    if version < ASKS_DRIVER_FOR_NAMES:
        return f"{slices[2]}.{device.usable_gigabytes}gb"
    if version < _TAKES_LONG_NAMES and len(f"{device.model} MIG {device.profile}") >= 64:
        return f"{slices[0]}.{math.ceil(device.memory_mib / 1024)}gb"
    return device.profile


def detected_name(device: Device, version: Version) -> str:
    if not device.profile:
        return device.model
    return f"{device.model.partition('-')[0]}_{detected_profile(device, version)}"


def slurmd_list(
    gres: Gres, file: GresFile, devices: Sequence[Device], version: Version
) -> list[Entry]:
    """It has an entry for each GPU that `gres` counts."""
    entries: list[Entry] = []
    for name, count in gres.gpus.items():
        lines = [each for each in file.listed if not name or each.type.lower() == name.lower()]
        own = [Entry(name, each.among(devices)) for each in lines[:count]]
        entries += own + [Entry(name, None)] * (count - len(own))
    return _with_detected(entries, devices, version) if file.detection else entries


def _with_detected(
    configured: Sequence[Entry], devices: Sequence[Device], version: Version
) -> list[Entry]:
    types = _types_taken([entry.type for entry in configured], devices, version)
    spare = sorted(zip(devices, types, strict=True), key=lambda pair: _by_files(pair[0]))
    found, missing = [], []
    for entry in sorted(configured, key=lambda entry: entry.device is None):
        fitting = [
            (device, name)
            for device, name in spare
            if entry.type in ("", name) and entry.device in (None, device)
        ]
        if fitting:
            spare.remove(fitting[0])
            device = fitting[0][0]
            found.append((_rank(device, version), _by_files(device), entry.type, device))
        elif entry.device:
            found.append((_LAST, _by_files(entry.device), entry.type, entry.device))
        else:
            missing.append(entry)
    return [Entry(name, device) for _, _, name, device in sorted(found)] + missing


def _types_taken(types: Sequence[str], devices: Sequence[Device], version: Version) -> list[str]:
    """Longest name first, each device takes the longest type left that is part of its name."""
    names = [detected_name(device, version) for device in devices]
    left = sorted(types, key=lambda name: (-len(name), name))
    taken = list(names)
    order = sorted(
        range(len(devices)), key=lambda n: (-len(names[n]), names[n], _by_files(devices[n]))
    )
    for n in order:
        fitting = [name for name in left if name.lower() in names[n]]
        if fitting:
            left.remove(fitting[0])
            taken[n] = fitting[0]
    return taken


def _rank(device: Device, version: Version) -> int:
    """Whole GPUs come in NVML's order. Older releases mix MIG devices in, by their number."""
    if not device.profile:
        return device.gpu
    return _LAST if version >= _LISTS_MIG_DEVICES_LAST else device.number


def _by_files(device: Device) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", "".join(device.files))]
