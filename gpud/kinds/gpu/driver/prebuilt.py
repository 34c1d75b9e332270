"""Ubuntu's prebuilt modules have a kernel's version. Only what they depend on names the driver."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpud.host.base import Host
from gpud.kinds.gpu.driver.stack import belongs_to
from gpud.system.commands import Command
from gpud.system.packages import nvidia
from gpud.system.packages.model import Package

_VERSION = re.compile(r"(?m)^Version: (\S+)")
_DRIVER = re.compile(r"(?m)^Depends: .*nvidia-kernel-common\S* \([<>]?= ([\d.]+)")


def without_other_drivers(host: Host, packages: Sequence[Package], version: str) -> list[Package]:
    """linux-objects-nvidia names no driver, and shares its version with the package that does."""
    names = {p.name for p in packages if nvidia.is_prebuilt(p) and belongs_to(p, version)}
    if not names:
        return [*packages]
    shown = Command(("apt-cache", "show", *sorted(names)), "run that by hand").output(host)
    others = {
        upload[1]
        for record in shown.split("\n\n")
        if (upload := _VERSION.search(record))
        and (driver := _DRIVER.search(record))
        and driver[1] != version
    }
    return [each for each in packages if not (each.name in names and each.version in others)]
