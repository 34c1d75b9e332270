"""`[[gpu]]`, and the `gpus` key."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field, PlainSerializer, PlainValidator, field_validator

from gpud.core.context import Context
from gpud.core.spec import Entry, Finding, one_or_many
from gpud.system.gpu.selection import ALL as ALL
from gpud.system.gpu.selection import GpuSelection
from gpud.system.gpu.selection import parse_gpus as parse_gpus

Gpus = Annotated[
    GpuSelection,
    PlainValidator(parse_gpus),
    PlainSerializer(GpuSelection.spelt),
    one_or_many({"type": ["integer", "string"]}),
    Field(description='"all", an index, a range, a UUID, a PCI address, a list, or like "all!3"'),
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

    def findings(self) -> Iterator[Finding]:
        return self.gpus.findings()

    def claims(self) -> list[str]:
        certain = self.gpus.certain
        return [f"GPU {name}" for name in self.gpus if name == ALL or name in certain]


def ignored_selectors(context: Context) -> set[str]:
    """Each names only ignored GPUs, so "all" is among them only if it has no exception."""
    return {name for entry in context.desired.of(GpuEntry) for name in entry.gpus.certain}
