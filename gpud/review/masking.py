"""Blanks out what may be a secret in a value of cluster.toml."""

from __future__ import annotations

from typing import Any

from gpud.core.spec import listed
from gpud.system.fstab import holds_secret, split_options
from gpud.system.masking import HIDDEN, masked_setting


def masked(key: str, value: Any, reasons: list[str]) -> Any:
    """Adds to `reasons` why it hides something. `key` is the last part of a dotted one."""
    if isinstance(value, dict):
        return {name: masked(name, each, reasons) for name, each in value.items()}
    if key == "options":
        return masked("", _options(value, reasons), reasons)
    if isinstance(value, list):
        return [masked(key, each, reasons) for each in value]
    return masked_setting(key, value, reasons) if isinstance(value, str) else value


def _options(value: Any, reasons: list[str]) -> Any:
    """A password can hold commas, so all that follows it is hidden too."""
    options = [option for item in listed(value) for option in split_options(str(item))]
    for position, option in enumerate(options):
        if holds_secret("", [option.strip()]):
            reasons.append("a mount option holds a password or a token")
            return [*options[:position], f"{option.partition('=')[0]}={HIDDEN}"]
    return value
