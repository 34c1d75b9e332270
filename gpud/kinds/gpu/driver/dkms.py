"""What DKMS has built, and building it again."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from gpud.host.base import Host
from gpud.system.boot import next_kernels
from gpud.system.commands import Command

DRIVER = "nvidia", "nvidia-srv", "nvidia-open", "nvidia-current", "nvidia-current-open"
STORAGE = ("nvidia-fs",)

# Before DKMS 3, a comma stood in place of the slash.
_LINE = re.compile(r"(?m)^([\w.+-]+)(?:/|, )([^,:\s]+)(?:, ([^,:\s]+), \S+)?: (.+)$")
_HARMLESS_REMARK = re.compile(r" \(original.module exists\)", re.IGNORECASE)
_BUILD_DEADLINE = 3600.0


class _Build(NamedTuple):
    name: str
    version: str
    kernel: str
    state: str


def state_of(host: Host, version: str, kernel: str) -> str:
    own = [each for each in _builds(host) if each.name in DRIVER and each.version == version]
    states = [each.state for each in own if each.kernel in (kernel, "")]
    return _HARMLESS_REMARK.sub("", states[0]) if states else "not built"


def rebuild(host: Host, names: Collection[str]) -> None:
    """For the kernels that may boot next. These take symbols from modules that have changed."""
    builds = [each for each in _builds(host) if each.name in names]
    for name, version in dict.fromkeys(each[:2] for each in builds):
        fix = f"see make.log under /var/lib/dkms/{name}/{version}"
        for kernel in next_kernels(host):
            which = "-m", name, "-v", version, "-k", kernel
            if any(each[:3] == (name, version, kernel) for each in builds):
                Command(("dkms", "remove", *which), fix, _BUILD_DEADLINE).run(host)
            Command(("dkms", "install", *which), fix, _BUILD_DEADLINE, killable=False).run(host)


def _builds(host: Host) -> list[_Build]:
    if not host.has_program("dkms"):
        return []
    # One leftover folder makes it exit with an error, after it has listed the rest.
    return [_Build(*row) for row in _LINE.findall(host.run(["dkms", "status"], 300).stdout)]
