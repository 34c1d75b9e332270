"""Runs the host's programs for the lab, and explains what is missing."""

import os
import shutil
import subprocess
from pathlib import Path

LAB = Path(__file__).resolve().parent
CHECKOUT = LAB.parents[1]

_TOOLS = (
    *("chroot", "dpkg-deb", "mkfs.ext4", "mmdebstrap", "qemu-img", "qemu-system-x86_64"),
    *("setpriv", "tar", "zstd"),
)


class LabError(Exception):
    pass


def require_tools() -> None:
    missing = [tool for tool in _TOOLS if not shutil.which(tool)]
    if missing:
        raise LabError(
            f"The lab needs {', '.join(missing)} on PATH. "
            f"As root: xargs apt-get install -y < {LAB / 'host-packages.txt'}"
        )


def run_on_host(*command: str | Path, env: dict[str, str] | None = None) -> str:
    result = subprocess.run(
        command,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode != 0:
        raise LabError(
            f"{' '.join(map(str, command))} exited with {result.returncode}:\n"
            f"{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
        )
    return result.stdout
