"""Doctor's check that nothing upgrades NVIDIA's packages behind the administrator's back."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpud.core.context import Context
from gpud.core.faults import Check, Fault, snippet
from gpud.host.base import Host
from gpud.kinds.gpu.fabricmanager.packages import read_debs, upgrades_unattended
from gpud.system.gpu.presence import require_nvidia
from gpud.system.wording import abridged

_PREFIXES = "nvidia-", "libnvidia-", "cuda-"
_BLACKLIST = "/etc/apt/apt.conf.d/51unattended-upgrades-nvidia"
# Tools such as the container toolkit have small version numbers, and may move freely.
_DRIVER_VERSION = re.compile(r"\d{3}\.\d+(\.\d+)?")
_PINNING = re.compile(r"nvidia-driver-pinning-\d+\.\d+.*")


def unattended_upgrades(host: Host, context: Context) -> Iterator[Fault]:
    require_nvidia(host, context)
    if not upgrades_unattended(host):
        return
    installed = read_debs(host, *(f"{prefix}*" for prefix in _PREFIXES))
    # A held meta-package accepts newer parts, so each part counts.
    free = [
        each for each in installed if _DRIVER_VERSION.fullmatch(each.upstream) and not each.held
    ]
    if not free or any(_PINNING.fullmatch(each.name) for each in installed):
        return
    named = abridged((f"{each.name} {each.version}" for each in free), 4)
    patterns = " ".join(f'"{prefix}";' for prefix in _PREFIXES)
    yield Fault(
        "packages-upgrade-unattended",
        "CUDA stops working overnight or at the next boot, though nobody changed anything",
        "unattended upgrades can move the driver and Fabric Manager apart",
        (
            "APT::Periodic::Unattended-Upgrade is on, and its Package-Blacklist leaves NVIDIA out",
            f"not held: {named}",
        ),
        "run `gpud apply`; upgrades by hand still work",
        snippet(
            "file",
            context,
            f'path = "{_BLACKLIST}"',
            f"content = 'Unattended-Upgrade::Package-Blacklist {{ {patterns} }};'",
        ),
    )


CHECKS: tuple[Check, ...] = (unattended_upgrades,)
