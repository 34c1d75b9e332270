"""Doctor's check that nothing upgrades NVIDIA's packages behind the administrator's back."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpud.core.faults import Check, Fault, snippet
from gpud.core.kind import Context
from gpud.host.base import Host
from gpud.kinds.fabricmanager.packages import Package, upgrades_unattended
from gpud.kinds.gpu.presence import require_nvidia

_PREFIXES = "nvidia-", "libnvidia-", "cuda-"
_BLACKLIST = "/etc/apt/apt.conf.d/51unattended-upgrades-nvidia"
# Tools such as the container toolkit have small version numbers, and may move freely.
_DRIVER_VERSION = re.compile(r"\d{3}\.\d+(\.\d+)?")
_PINNING = re.compile(r"nvidia-driver-pinning-\d+\.\d+.*")


def unattended_upgrades(host: Host, context: Context) -> Iterator[Fault]:
    require_nvidia(host, context)
    if not upgrades_unattended(host):
        return
    installed = _installed(host)
    # A held meta-package accepts newer parts, so each part counts.
    free = [
        each for each in installed if _DRIVER_VERSION.fullmatch(each.upstream) and not each.held
    ]
    if not free or any(_PINNING.fullmatch(each.name) for each in installed):
        return
    named = ", ".join(f"{each.name} {each.version}" for each in free[:4])
    more = f" and {len(free) - 4} more" if len(free) > 4 else ""
    patterns = " ".join(f'"{prefix}";' for prefix in _PREFIXES)
    yield Fault(
        "packages-upgrade-unattended",
        "CUDA stops working overnight or at the next boot, though nobody changed anything",
        "unattended upgrades can move the driver and Fabric Manager apart",
        (
            "APT::Periodic::Unattended-Upgrade is on, and its Package-Blacklist leaves NVIDIA out",
            f"not held: {named}{more}",
        ),
        "run `gpud apply`; upgrades by hand still work",
        snippet(
            "file",
            context,
            f'path = "{_BLACKLIST}"',
            f"content = 'Unattended-Upgrade::Package-Blacklist {{ {patterns} }};'",
        ),
    )


def _installed(host: Host) -> list[Package]:
    form = "${Package} ${Version} ${db:Status-Want} ${db:Status-Status}\\n"
    # It exits with 1 if any pattern matches nothing.
    listing = host.run(["dpkg-query", "-W", "-f", form, *(f"{each}*" for each in _PREFIXES)], 60)
    rows = re.findall(r"(?m)^(\S+) (\S+) (\S+) installed$", listing.stdout)
    return [Package(name, version, want == "hold") for name, version, want in rows]


CHECKS: tuple[Check, ...] = (unattended_upgrades,)
