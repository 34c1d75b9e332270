"""`[[kernel_module]]`."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from gpud.core.spec import Entry, Keyword, shown
from gpud.system.modules import boot_file


def _name(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"\w[\w-]{0,63}", value.strip(), re.ASCII):
        raise ValueError(f'{shown(value)} is not a module name; write it like "nvidia_peermem"')
    return value.strip().replace("-", "_")


class ModuleEntry(Entry):
    """A kernel module, loaded now and at boot."""

    section = "kernel_module"

    name: Annotated[str, BeforeValidator(_name)]
    state: Annotated[Literal["loaded", "absent"], Keyword] = Field(
        default="loaded", description='"absent" stops loading it at boot; gpud never unloads'
    )

    def claims(self) -> list[str]:
        return [f"the module {self.name}", boot_file(self.name)]
