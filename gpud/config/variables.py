"""`[[vars]]`."""

from __future__ import annotations

from datetime import date, time
from decimal import Decimal
from typing import Any

from pydantic import Field, field_validator

from gpud.core.spec import Entry, lower_keys, shown

NODE = "node"
# A template reads these as something else, whatever `values` says.
_TAKEN = NODE, "true", "false", "none", "self", "loop", "not"


class _Written(float):
    """A number that prints with the decimals that it was given, so that 3.10 is never 3.1."""

    text: str

    def __repr__(self) -> str:
        return self.text


def _for_templates(value: object) -> object:
    if isinstance(value, dict):
        return {key: _for_templates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_for_templates(item) for item in value]
    if isinstance(value, Decimal):
        number = _Written(value)
        # `str` would turn 0.0000001 into 1E-7.
        number.text = f"{value:f}" if abs(value.adjusted()) < 30 else str(value)
        return number
    # As an object, a date would let a template ask for today's.
    return value.isoformat() if isinstance(value, date | time) else value


class Vars(Entry):
    """Values for the templates of these nodes."""

    section = "vars"

    values: dict[str, Any] = Field(repr=False, description='By name, like { rack = "r1" }')

    @field_validator("values")
    @classmethod
    def _have_usable_names(cls, values: dict[str, Any]) -> dict[str, Any]:
        for name in values:
            if name.lower() in _TAKEN:
                raise ValueError(f"`{name}` has its own meaning in a template; choose another name")
            if not name.isidentifier():
                raise ValueError(
                    f"a template cannot spell {shown(name)}; start with a letter, and use only "
                    "letters, digits and _"
                )
        return {name: _for_templates(value) for name, value in lower_keys(values).items()}

    def claims(self) -> list[str]:
        return [f"the variable `{name}`" for name in self.values]
