"""`[[sysctl]]`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError, WithJsonSchema
from pydantic_core import InitErrorDetails

from gpud.core.spec import Entry, Finding, shown
from gpud.kinds.os.sysctl import dangers, keys, values

_Place = tuple[str, ...]


def _leaves(table: dict[str, Any], above: _Place = ()) -> Iterator[tuple[_Place, object]]:
    """TOML reads a dotted name without quotes as tables within tables."""
    for name, value in table.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, (*above, name))
        else:
            yield (*above, name), value


def _setting(name: str, typed: object, earlier: dict[str, str]) -> tuple[str, str]:
    key = keys.as_typed(name)
    value = values.as_typed(key, typed)
    if why := dangers.refusal(key, value):
        raise ValueError(why)
    if key in earlier:
        raise ValueError(f"{key} is given twice, in different spellings; keep one")
    if rivals := earlier.keys() & keys.one_setting(key):
        raise ValueError(f"the kernel changes {min(rivals)} along with it; keep one")
    return key, value


def _settings(table: object) -> dict[str, str]:
    if not isinstance(table, dict):
        raise ValueError(f'{shown(table)} is not a table; write it like {{ "vm.swappiness" = 10 }}')
    settings: dict[str, str] = {}
    errors: list[InitErrorDetails] = []
    for place, typed in _leaves(table):
        try:
            settings.update([_setting(".".join(place), typed, settings)])
        except ValueError as error:
            errors.append(
                {"type": "value_error", "loc": place, "input": typed, "ctx": {"error": error}}
            )
    if errors:
        # So that each is reported, and at its own line.
        raise ValidationError.from_exception_data("values", errors)
    return settings


class SysctlEntry(Entry):
    """Settings of the kernel, set now and at boot."""

    section = "sysctl"

    values: Annotated[
        dict[str, str], BeforeValidator(_settings), WithJsonSchema({"type": "object"})
    ] = Field(description='By key, like { "vm.swappiness" = 10 }')

    def findings(self) -> Iterator[Finding]:
        for key, value in self.values.items():
            for word, number in zip(value.split(), values.numbers(key, value), strict=False):
                if word.isdecimal() and int(word) != number:
                    message = f"the kernel reads the {word} of {key} as octal, which is {number}"
                    yield Finding("values", f"{message}; write it without the 0", fatal=False)

    def claims(self) -> Iterator[str]:
        for key in self.values:
            yield " or ".join(keys.one_setting(key))
            yield keys.boot_file(key)
