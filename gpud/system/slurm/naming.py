"""Choosing a type for a device: the one that the site already uses for its like, if any. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from gpud.system.slurm.gres import NEWEST, Device, Gres, Version, profile_in
from gpud.system.slurm.slurmd_list import detected_name, detected_profile


def types_for_lines(
    devices: Sequence[Device], configured: Gres, listed: Mapping[Device, str]
) -> list[str]:
    """For a gres.conf that lists the devices, where a type may be any word."""
    alike = {
        (device.model, device.profile): name
        for device, name in reversed([*listed.items()])
        if not device.is_misnamed_as(name)
    }
    return [
        listed.get(device)
        or alike.get((device.model, device.profile))
        or _known_type(device, [*configured.gpus], NEWEST)
        or device.profile
        or _short(device.model)
        for device in devices
    ]


def types_to_try(
    devices: Sequence[Device], configured: Gres, listed: Mapping[Device, str], version: Version
) -> Iterator[list[str]]:
    """For AutoDetect, where a long type for whole GPUs takes the MIG devices from a shorter one.

    Users' scripts name the site's types, so each try gives up more of them than the one before.
    """
    full = [detected_name(device, version) for device in devices]
    known, short = [], []
    for device, name in zip(devices, full, strict=True):
        matching = [each for each in configured.gpus if each.lower() in name]
        known.append(listed.get(device) or _known_type(device, matching, version))
        short.append(detected_profile(device, version) or _short(device.model))
    choices = list(zip(devices, known, short, full, strict=True))
    yield [kept or brief for _, kept, brief, _ in choices]
    yield [kept or (name if device.profile else brief) for device, kept, brief, name in choices]
    yield [name if device.profile else kept or brief for device, kept, brief, name in choices]
    yield full


def _known_type(device: Device, types: Sequence[str], version: Version) -> str:
    if device.profile:
        by_memory = re.sub(r"\d+gb", f"{device.usable_gigabytes}gb", device.profile)
        spellings = device.profile, by_memory, detected_profile(device, version)
        fitting = [
            name
            for name in types
            if (stated := profile_in(name).rstrip("."))
            and any(f"{each}.".startswith(f"{stated}.") for each in spellings)
        ]
    else:
        fitting = [name for name in types if name.lower() in device.model]
    return max(fitting, key=len, default="")


def _short(model: str) -> str:
    found = re.match(r"(?:nvidia_|tesla_)?(.*?\d[^_-]*)", model)
    return found[1] if found else model
