"""What DKMS has built, and building it again."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from gpud.host.base import Host
from gpud.system.boot import next_kernels
from gpud.system.commands import Command

DRIVER = "nvidia", "nvidia-srv", "nvidia-open", "nvidia-current", "nvidia-current-open"
DEPENDENT = ("nvidia-fs",)

# Before DKMS 3, a comma stood in place of the slash.
_LINE = re.compile(r"(?m)^([\w.+-]+)(?:/|, )([^,:\s]+)(?:, ([^,:\s]+), \S+)?: (.+)$")
_HARMLESS_REMARK = re.compile(r" \(original.modules? exists?\)", re.IGNORECASE)
_BUILD_DEADLINE = 3600.0


class _Build(NamedTuple):
    name: str
    version: str
    kernel: str
    state: str


def state_of(host: Host, names: Collection[str], version: str, kernel: str) -> str | None:
    own = [each for each in _builds(host) if each.name in names and each.version == version]
    return next((each.state for each in own if each.kernel in (kernel, "")), None)


def installed(host: Host, names: Collection[str]) -> tuple[tuple[str, str], ...]:
    """The name and version of each."""
    own = [each for each in _builds(host) if each.name in names and each.state == "installed"]
    return tuple(dict.fromkeys(each[:2] for each in own))


def rebuild(host: Host, modules: Iterable[tuple[str, str]]) -> None:
    """For the kernels that may boot next. These take symbols from modules that have changed."""
    for name, version in modules:
        fix = f"see make.log under /var/lib/dkms/{name}/{version}"
        for kernel in next_kernels(host):
            which = "-m", name, "-v", version, "-k", kernel
            if any(each[:3] == (name, version, kernel) for each in _builds(host)):
                Command(("dkms", "remove", *which), fix, _BUILD_DEADLINE).run(host)
            Command(("dkms", "install", *which), fix, _BUILD_DEADLINE, killable=False).run(host)


def _builds(host: Host) -> list[_Build]:
    if not host.has_program("dkms"):
        return []
    listing = _HARMLESS_REMARK.sub("", host.run(["dkms", "status"], 300).stdout)
    return [_Build(*row) for row in _LINE.findall(listing)]
