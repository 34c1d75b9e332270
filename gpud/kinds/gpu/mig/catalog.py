"""Built-in profile tables, for `validate` and for GPUs whose MIG is still off."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

from gpud.host.nvml.model import Identity, Profile

_NO_ID = -1


@dataclass(frozen=True)
class Model:
    name: str
    device_ids: tuple[int, ...]
    tables: tuple[tuple[Profile, ...], ...]
    """Several where drivers name the same profiles differently."""
    ampere: bool = False
    hopper: bool = False


def _profile(name: str, size: int, most: int, last_start: int) -> Profile:
    slices, gigabytes = map(int, re.findall(r"\d+", name))
    starts = tuple(range(0, last_start + 1, size))
    return Profile(name, _NO_ID, slices, gigabytes * 1024, most, size, starts)


def _seven_slices(eighth: int, quarter: int, half: int, whole: int) -> tuple[Profile, ...]:
    return (
        _profile(f"1g.{eighth}gb", size=1, most=7, last_start=6),
        _profile(f"1g.{eighth}gb+me", size=1, most=1, last_start=6),
        _profile(f"1g.{quarter}gb", size=2, most=4, last_start=6),
        _profile(f"2g.{quarter}gb", size=2, most=3, last_start=4),
        _profile(f"3g.{half}gb", size=4, most=2, last_start=4),
        _profile(f"4g.{half}gb", size=4, most=1, last_start=0),
        _profile(f"7g.{whole}gb", size=8, most=1, last_start=0),
    )


def _four_slices(slots: int, names: str) -> tuple[Profile, ...]:
    profiles = []
    for name in names.split():
        size = int(name[0]) * slots // 4
        most = 1 if "+me" in name else slots // size
        profiles.append(_profile(name, size, most, last_start=slots - size))
    return tuple(profiles)


_A30 = _four_slices(4, "1g.6gb 1g.6gb+me 2g.12gb 2g.12gb+me 4g.24gb")
_RTX_PRO_6000 = _four_slices(
    12,
    "1g.24gb 1g.24gb+me 1g.24gb+gfx 1g.24gb+me.all 1g.24gb-me "
    "2g.48gb 2g.48gb+gfx 2g.48gb+me.all 2g.48gb-me 4g.96gb 4g.96gb+gfx",
)

MODELS = (
    Model("A30", (0x20B7,), (_A30,), ampere=True),
    Model(
        "A100-40GB", (0x20B0, 0x20B1, 0x20F1, 0x20F6), (_seven_slices(5, 10, 20, 40),), ampere=True
    ),
    Model("A100-80GB", (0x20B2, 0x20B5), (_seven_slices(10, 20, 40, 80),), ampere=True),
    Model("H100-80GB", (0x2330, 0x2331), (_seven_slices(10, 20, 40, 80),), hopper=True),
    Model("H100-NVL-94GB", (0x2321,), (_seven_slices(12, 24, 47, 94),), hopper=True),
    Model("H200-141GB", (0x2335, 0x233B), (_seven_slices(18, 35, 71, 141),), hopper=True),
    Model("GH200-96GB", (0x2342,), (_seven_slices(12, 24, 48, 96),), hopper=True),
    Model("GH200-144GB", (0x2348,), (_seven_slices(18, 36, 72, 144),), hopper=True),
    Model("B200", (0x2901,), (_seven_slices(23, 45, 90, 180),)),
    Model("GB200", (0x2941,), (_seven_slices(23, 47, 93, 186), _seven_slices(24, 47, 95, 189))),
    Model("B300", (0x3182,), (_seven_slices(34, 67, 135, 269),)),
    Model("GB300", (0x31C2,), (_seven_slices(35, 70, 139, 278),)),
    Model("RTX-PRO-6000-Blackwell", (0x2BB1, 0x2BB4, 0x2BB5), (_RTX_PRO_6000,)),
)

# Words of a GPU's full name that do not choose between the models above.
_SXM = {"sxm", "sxm4", "sxm5", "sxm6"}
_DECORATIONS = {*_SXM, "nvidia", "pcie", "hbm3", "hbm3e", "ac", "server", "edition"}


def model_of(identity: Identity) -> Model | None:
    return next((model for model in MODELS if identity.device_id in model.device_ids), None)


def models_named(name: str) -> list[Model]:
    wanted = _words(name) - _DECORATIONS
    return [model for model in MODELS if wanted and wanted <= _words(model.name)]


def is_model(identity: Identity, name: str) -> bool:
    """Whole words must match, so "H200" is no GH200."""
    model = model_of(identity)
    wanted, has = _words(name), _words(identity.name) | _words(model.name if model else "")
    # Not every SXM board says so in its name, but the others say that they are not.
    if wanted & _SXM and has & {"pcie", "nvl"}:
        return False
    return wanted - (_DECORATIONS - {"pcie"}) <= has


def may_be_same_model(first: str, second: str) -> bool:
    narrow, wide = sorted((_words(first), _words(second)), key=len, reverse=True)
    if wide <= narrow:
        return True
    # What is left over tells boards apart, as in "A100 PCIe" and "A100 SXM4".
    apart = narrow ^ wide
    return not (apart & _SXM and apart & {"pcie", "nvl"}) and not set(
        models_named(first)
    ).isdisjoint(models_named(second))


@lru_cache(maxsize=256)
def _words(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z0-9]+", name.lower()))
