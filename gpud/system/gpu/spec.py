"""`[[gpu]]`, and the `gpus` key."""

from __future__ import annotations

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, field_validator

from gpud.core.context import Context
from gpud.core.spec import Entry, listed, one_or_many, shown
from gpud.host.nvml.model import pci_address

ALL = "all"
_MOST_GPUS = 256
_RANGE = re.compile(r"([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?")
_PCI = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}):([0-9a-f]{2})\.0")
_UUID = re.compile(r"gpu-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")


def parse_gpus(value: object) -> tuple[str, ...]:
    found = [selector for item in listed(value) for selector in _parse(item)]
    if not found:
        raise ValueError('it names no GPU; write "all", an index, a range, a UUID or a PCI address')
    if ALL in found and len(set(found)) > 1:
        raise ValueError('"all" cannot be listed with other GPUs; write one or the other')
    return tuple(dict.fromkeys(found))


def _parse(item: object) -> list[str]:
    words = str(item).lower().split(",") if isinstance(item, int | str) else [""]
    found = []
    for word in map(str.strip, words):
        if word == ALL:
            found.append(ALL)
        elif match := _RANGE.fullmatch(word):
            first, last = int(match[1]), int(match[2] or match[1])
            if not first <= last < _MOST_GPUS:
                raise ValueError(f'"{word}" is out of range: count up, from 0 to {_MOST_GPUS - 1}')
            found.extend(map(str, range(first, last + 1)))
        elif match := _PCI.fullmatch(word):
            found.append(pci_address(*(int(part or "0", 16) for part in match.groups())))
        elif match := _UUID.fullmatch(word):
            found.append(f"GPU-{match[1]}")
        else:
            raise ValueError(
                f'{shown(item)} names no GPU; write "all", an index, a range like "0-3", a whole '
                'UUID ("GPU-...") or a PCI address like "0000:52:00.0"'
            )
    return found


Gpus = Annotated[
    tuple[str, ...],
    BeforeValidator(parse_gpus),
    one_or_many({"type": ["integer", "string"]}),
    Field(description='"all", an index, a range, a UUID, a PCI address, or a list of them'),
]


class GpuEntry(Entry):
    """GPUs that gpud leaves out."""

    section = "gpu"

    gpus: Gpus
    ignore: str = Field(description="Why: for example, awaiting replacement")

    @field_validator("ignore", mode="before")
    @classmethod
    def _is_a_reason(cls, value: object) -> object:
        if not isinstance(value, str) or not value.strip():
            raise ValueError('give the reason in quotes, like "awaiting replacement"')
        return value

    def claims(self) -> list[str]:
        return [f"GPU {selector}" for selector in self.gpus]


def ignored_selectors(context: Context) -> set[str]:
    return {selector for entry in context.desired.of(GpuEntry) for selector in entry.gpus}
