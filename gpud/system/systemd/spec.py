"""Unit names, and the `override` and `append` keys."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema

from gpud.core.spec import listed, shown

FABRIC_MANAGER = "nvidia-fabricmanager.service"
OWN_UNITS = "gpud-restore.service", "gpud-reconcile.service"

_TYPES = ("service", "socket", "timer", "path", "mount", "automount", "swap", "target", "slice")
_SECTIONS = {name: name.title() for name in ("unit", *_TYPES) if name != "target"}
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9:_.\\@-]{0,240}")
_DEPENDENCIES = re.compile("After|Before|Requires|Wants|BindsTo|PartOf|Conflicts|Requisite")
# A later drop-in adds to these without taking anything away, unless it clears them.
LIST_KEYS = re.compile(
    r"(Pass|Unset)?Environment(File)?|After|Before|Requires.*|Requisite|Wants.*|BindsTo|PartOf"
    r"|Upholds|Conflicts|Propagates.*|Documentation|(Condition|Assert|Listen)[A-Z].*"
    r"|On(Failure|Success|Calendar|[A-Za-z]+Sec)|.*Paths|Path(Exists|ExistsGlob|Changed|Modified)"
    r"|DeviceAllow|SupplementaryGroups|IPAddress(Allow|Deny)|(Load|Set|Import)Credential.*"
    r"|(Runtime|State|Cache|Logs|Configuration)Directory|AmbientCapabilities"
    r"|(Success|RestartPrevent|RestartForce)ExitStatus"
    r"|Exec(Condition|StartPre|StartPost|Reload|StopPre|Stop|StopPost)"
)

Setting = tuple[str, str, tuple[str, ...]]
"""Section, key and values."""


def unit_name(value: object) -> str:
    if not isinstance(value, str) or not _NAME.fullmatch(name := value.strip()):
        raise ValueError(f'{shown(value)} is not a unit name; write it like "docker.service"')
    stem, _, suffix = name.rpartition(".")
    name = f"{stem}.{suffix.lower()}" if stem and suffix.lower() in _TYPES else f"{name}.service"
    if "@." in name:
        raise ValueError(
            f"{name} is a template; name an instance, like {name.replace('@.', '@x.')}"
        )
    if name == FABRIC_MANAGER:
        raise ValueError(
            "a plain restart of Fabric Manager breaks jobs; manage it with [fabricmanager]"
        )
    if name in OWN_UNITS:
        raise ValueError("gpud does not manage itself; use `systemctl edit`")
    return name


def one_line(key: str, value: object) -> str:
    if not isinstance(value, str | int | Decimal):
        raise ValueError(f"{key} is {shown(value)}; write text, a number, true or false")
    text = str(value).lower() if isinstance(value, bool) else str(value).strip(" \t")
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]|\\$", text):
        raise ValueError(f"{key} holds a line break or ends in a backslash; write it on one line")
    return text


def _settings(value: object, example: str) -> tuple[Setting, ...]:
    if not isinstance(value, dict) or not all(isinstance(keys, dict) for keys in value.values()):
        raise ValueError(f"keys belong to a section of the unit; {example}")
    settings: dict[tuple[str, str], tuple[str, ...]] = {}
    for name, keys in value.items():
        if name.lower() not in _SECTIONS:
            raise ValueError(
                f"a drop-in cannot set [{name}]; use one of {', '.join(_SECTIONS.values())}"
            )
        for key, given in keys.items():
            if not re.fullmatch(r"[A-Z][A-Za-z0-9-]*", key):
                raise ValueError(f"{shown(key)} is not spelt as systemd's keys are; {example}")
            values = tuple(one_line(key, item) for item in listed(given)) or ("",)
            if _DEPENDENCIES.fullmatch(key) and "" in values:
                raise ValueError(f"a drop-in can only add to {key}; remove the empty value")
            if settings.setdefault((_SECTIONS[name.lower()], key), values) is not values:
                raise ValueError(f"{key} is given twice; keep one")
    return tuple((*place, values) for place, values in sorted(settings.items()))


def _override(value: object) -> tuple[Setting, ...]:
    return _settings(value, "write it like override.Service = { TimeoutStartSec = 720 }")


def _append(value: object) -> tuple[Setting, ...]:
    settings = _settings(value, 'write it like append.Service = { ExecStartPre = "/bin/true" }')
    for _, key, values in settings:
        if key != "ExecStart" and not LIST_KEYS.fullmatch(key):
            raise ValueError(f"gpud does not know {key} as a list; set it in `override`")
        if "" in values:
            raise ValueError(f"an empty value adds nothing to {key}; to clear it, use `override`")
    return settings


_BY_SECTION = WithJsonSchema({"type": "object", "additionalProperties": {"type": "object"}})
UnitName = Annotated[str, BeforeValidator(unit_name)]
Override = Annotated[
    tuple[Setting, ...],
    BeforeValidator(_override),
    _BY_SECTION,
    Field(description="The drop-in, by section and key. A list repeats the key"),
]
Append = Annotated[
    tuple[Setting, ...],
    BeforeValidator(_append),
    _BY_SECTION,
    Field(description="Like override, but commands are added to those that the unit has"),
]
