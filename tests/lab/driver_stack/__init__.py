"""Stand-ins for the packages of NVIDIA's driver, and for a network driver."""

import shutil
import tempfile
from pathlib import Path

from ..cache import cached
from ..debian import debian_root
from ..image import contents, copy_to_guest
from ..releases import Release
from ..tools import CHECKOUT, LAB, run_on_host

_SOURCES = ("lab/driver_stack", "lab/stand_ins/driver", "lab/stand_ins/fabricmanager", "nvml")


def repository(release: Release) -> bytes:
    """An apt repository as a tar file. It is built with the guest's compiler and headers."""
    root = debian_root(release)
    sources = [
        path
        for folder in _SOURCES
        for path in (CHECKOUT / "tests" / folder).rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    ]

    def build(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=root / "tmp") as scratch:
            copy_to_guest(sources, Path(scratch))
            inside = Path("/", Path(scratch).relative_to(root))
            script = inside / "opt/lab" / LAB.relative_to(CHECKOUT) / "driver_stack/packages.py"
            run_on_host(
                *("chroot", root, "/usr/bin/env", "-i", "-C", inside, "PATH=/usr/sbin:/usr/bin"),
                *(f"PYTHONPATH={inside}/opt/lab", "python3", script),
            )
            shutil.copy(Path(scratch, "repository.tar"), folder)

    inputs = [root.parent.name.encode(), *contents(sources)]
    return (cached(f"drivers-{release.name}", inputs, build) / "repository.tar").read_bytes()
