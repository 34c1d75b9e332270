"""A boot loads the modules that its initramfs has, whatever is on disk."""

from __future__ import annotations

import re

from gpud.host.base import Host
from gpud.system.boot import next_kernels
from gpud.system.commands import Command

_DEADLINE = 900.0


def is_stale(host: Host, kernel: str, since: float) -> bool:
    images = {
        f"/boot/initrd.img-{kernel}": "lsinitramfs",
        f"/boot/initramfs-{kernel}.img": "lsinitrd",
    }
    for image, lister in images.items():
        if (info := host.stat(image)) and info.modified < since:
            listing = Command((lister, image), "rebuild the initramfs", _DEADLINE).output(host)
            return bool(re.search(r"/nvidia\.ko", listing))
    return False


def refresh(host: Host, since: float) -> None:
    """The packages' own scripts do this only for the newest kernel, if at all."""
    for kernel in next_kernels(host):
        if is_stale(host, kernel, since):
            argv: tuple[str, ...] = "dracut", "--force", "--kver", kernel
            if host.has_program("update-initramfs"):
                argv = "update-initramfs", "-u", "-k", kernel
            Command(argv, "see whether /boot is full", _DEADLINE, killable=False).run(host)
