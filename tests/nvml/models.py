"""Turns the GPU models of gpus.json, and layouts written as text, into the fake's structs."""

import json
import re
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

from .state import FABRIC_COMPLETED, Ci, CiProfile, Gi, Gpu, Profile

CATALOGUE = Path(__file__).resolve().parents[2] / "gpud/sim/gpus.json"

_MODELS_WITH_FABRIC_STATE = {"H100-80GB", "H200-141GB", "B200", "GB200"}
_CI_ENUM_BY_SLICES = {1: 0, 2: 1, 3: 2, 4: 3, 7: 4}
_CI_STARTS_BY_SLICES = {1: range(7), 2: (0, 2, 4), 3: (0, 4), 4: (0,), 7: (0,)}
_CI_ENUM_WIDE_SLICE = 7
_INSTANCE = re.compile(r"(?P<name>[^@]+)@(?P<start>\d+)(?::(?P<cis>[\d,]*))?")


def make_gpus(models: Sequence[str]) -> list[Gpu]:
    catalogue = json.loads(CATALOGUE.read_text())
    gpus = []
    for index, model in enumerate(models):
        facts = catalogue[model]
        gpu = Gpu(
            name=facts["name"].encode(),
            uuid=f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{model} {index}')}".encode(),
            device_id=int(facts["device_id"], 16),
            bus=0x1B + 0x0E * index,
            # Minor numbers do not follow the index on real boards either.
            minor=len(models) - 1 - index,
            architecture=facts["architecture"],
            memory_mib=facts["memory_mib"],
            slots=facts["slots"],
            fabric_state=FABRIC_COMPLETED if model in _MODELS_WITH_FABRIC_STATE else 0,
            profile_count=len(facts["profiles"]),
        )
        for position, profile in enumerate(facts["profiles"]):
            slice_sms = min(other["sms"] for other in facts["profiles"])
            gpu.profiles[position] = _make_profile(profile, slice_sms)
        gpus.append(gpu)
    return gpus


def _mask(starts: Iterable[int]) -> int:
    return sum(1 << start for start in starts)


def _make_profile(facts: dict, slice_sms: int) -> Profile:
    profile = Profile(
        name=facts["name"].encode(),
        enum_value=facts["enum"],
        start_mask=_mask(facts["starts"]),
        **{key: facts[key] for key in ("id", "slices", "memory_mib", "sms", "most", "size")},
    )
    for slices, enum in _CI_ENUM_BY_SLICES.items():
        if slices > profile.slices or (slices, profile.slices) == (3, 4):
            continue
        starts = [s for s in _CI_STARTS_BY_SLICES[slices] if s + slices <= profile.slices]
        sms = profile.sms if 1 < slices == profile.slices else slices * slice_sms
        profile.ci_profiles[enum] = CiProfile(slices, sms, _mask(starts))
    if profile.slices == 1 and profile.sms > slice_sms:
        profile.ci_profiles[_CI_ENUM_WIDE_SLICE] = CiProfile(1, profile.sms, _mask([0]))
    return profile


def place_instances(gpu: Gpu, layout: str) -> None:
    """Fill an empty GPU. Raises ValueError for a layout that no driver would allow."""
    names = [profile.name.decode() for profile in gpu.profiles[: gpu.profile_count]]
    taken: set[int] = set()
    for word in layout.split():
        match = _INSTANCE.fullmatch(word)
        if not match or match["name"] not in names:
            raise ValueError(f"{word}: expected PROFILE@START[:SLICES,...] with one of {names}")
        index, start = names.index(match["name"]), int(match["start"])
        profile = gpu.profiles[index]
        slots = set(range(start, start + profile.size))
        siblings = sum(gi.exists and gi.profile_index == index for gi in gpu.gis)
        if not profile.start_mask >> start & 1 or slots & taken or siblings >= profile.most:
            raise ValueError(f"{word} does not fit in {layout!r}")
        taken |= slots
        if match["cis"] is None:
            split = [profile.slices]
        else:
            split = [int(slices) for slices in match["cis"].split(",") if slices]
        gpu.gis[start] = Gi(True, index, tuple(_place_cis(profile, split)))


def _place_cis(profile: Profile, split: Sequence[int]) -> list[Ci]:
    cis = []
    taken = 0
    for slices in split:
        span = (1 << slices) - 1
        choices = [
            (-offer.sms, start, enum)
            for enum, offer in enumerate(profile.ci_profiles)
            for start in range(profile.slices)
            if offer.slices == slices and offer.start_mask >> start & 1
            if not taken & span << start
        ]
        if not choices:
            raise ValueError(f"{profile.name.decode()} cannot be split as {split}")
        _, start, enum = min(choices)
        taken |= span << start
        cis.append(Ci(True, enum, start))
    return cis
