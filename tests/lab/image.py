"""Builds a guest's disk, kernel and initramfs.

The disk holds what is slow to make: Debian, the kernel modules and gpud's dependencies. The other
stand-ins change with the fake NVML, so they travel in the initramfs, which takes seconds to make.
"""

import shutil
import struct
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import tomlkit

from tests.nvml.fake import FakeNvml
from tests.nvml.models import CATALOGUE

from .cache import cached
from .debian import debian_root
from .releases import Release
from .tools import CHECKOUT, LAB, run_on_host

OLD_DRIVER = "570.133.20"
DRIVER = "575.57.08"

# These run in the guest's root folder.
_DISK_STEPS = ("initramfs", "driver", "servers", "venv", "system")
# These fill their working directory, which the first boot lays over the root folder.
_STAND_IN_STEPS = ("nvml", "consumers", "fabricmanager", "pack")


def guest_image(release: Release) -> Path:
    """A folder holding root.img, kernel and initramfs."""
    disk = _disk(release)
    sources = [
        CATALOGUE,
        *(CHECKOUT / "tests/nvml").rglob("*.py"),
        *(CHECKOUT / "tests/nvml").rglob("*.[ch]"),
        *(LAB / name for name in ("agent.py", "wire.py")),
        *_scripts(_STAND_IN_STEPS),
        *(path for path in (LAB / "stand_ins").rglob("*") if path.is_file()),
    ]

    def build(folder: Path) -> None:
        # The kernel unpacks one archive after the other.
        archives = (disk / "initramfs").read_bytes() + _build_stand_ins(release, sources)
        (folder / "initramfs").write_bytes(archives)
        for name in ("root.img", "kernel"):
            (folder / name).symlink_to(Path("..", disk.name, name))

    return cached(f"image-{release.name}", [disk.name.encode(), *contents(sources)], build)


def _build_stand_ins(release: Release, sources: list[Path]) -> bytes:
    """With the guest's own compiler, as the host's C library may be too new for it."""
    root = debian_root(release)
    with tempfile.TemporaryDirectory(dir=root / "tmp") as scratch:
        tree = Path(scratch, "tree")
        copy_to_guest(sources, tree)
        nvml = FakeNvml(tree / "usr/bin", tree / "var/lib/fake-nvml/state")
        nvml.set_driver_version(DRIVER, follow_module=True)
        _provision(root, _STAND_IN_STEPS, Path("/", tree.relative_to(root)))
        return Path(scratch, "stand-ins.cpio").read_bytes()


def _disk(release: Release) -> Path:
    debian = debian_root(release)
    pyproject = tomlkit.parse((CHECKOUT / "pyproject.toml").read_text()).unwrap()
    needed_to_run = pyproject["project"]["dependencies"]
    needed_to_install = [*pyproject["build-system"]["requires"], "installer"]
    sources = [*_scripts(_DISK_STEPS), *(LAB / "stand_ins/driver").iterdir()]

    def build(folder: Path) -> None:
        root = folder / "root"
        run_on_host("cp", "-a", debian, root)
        copy_to_guest(sources, root)
        (root / "opt/lab/requirements.txt").write_text("\n".join(needed_to_run))
        _fetch_wheels(release, [*needed_to_run, *needed_to_install], root)
        _provision(root, _DISK_STEPS, Path("/"))
        _unpack_kernel(next(root.glob("boot/vmlinuz-*")), folder / "kernel")
        (root / "boot/lab-initramfs").rename(folder / "initramfs")
        for leftover in root.glob("tmp/*"):
            shutil.rmtree(leftover)
        run_on_host("mkfs.ext4", "-q", "-d", root, folder / "root.img", "4G")
        shutil.rmtree(root)

    settings = [debian.parent.name, repr(release), *needed_to_run, *needed_to_install]
    return cached(f"disk-{release.name}", [*map(str.encode, settings), *contents(sources)], build)


def _scripts(steps: Iterable[str]) -> list[Path]:
    return [LAB / f"provision/{step}.sh" for step in steps]


def contents(sources: Iterable[Path]) -> Iterable[bytes]:
    """Of this file too, since it decides what becomes of them."""
    for source in sorted([*sources, LAB / "image.py"]):
        yield bytes(source.relative_to(CHECKOUT))
        yield source.read_bytes()


def copy_to_guest(sources: Iterable[Path], root: Path) -> None:
    """Under /opt/lab, laid out as in the checkout."""
    for source in sources:
        copy = root / "opt/lab" / source.relative_to(CHECKOUT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)


def _provision(root: Path, steps: Iterable[str], folder: Path) -> None:
    clean_environment = ("/usr/bin/env", "-i", "-C", folder, "PATH=/usr/sbin:/usr/bin")
    for step in steps:
        script = f"opt/lab/tests/lab/provision/{step}.sh"
        run_on_host("chroot", root, *clean_environment, "sh", script)


def _fetch_wheels(release: Release, wanted: list[str], root: Path) -> None:
    pip = (sys.executable, "-m", "pip")
    scratch = root / "tmp/wheels"
    # Some dependencies publish only sources, and pip fetches only wheels for another Python.
    run_on_host(*pip, "wheel", "--wheel-dir", scratch, *wanted)
    run_on_host(
        *(*pip, "download", "--only-binary=:all:", f"--python-version={release.python}"),
        *(f"--platform=manylinux_2_{minor}_x86_64" for minor in range(17, release.glibc_minor + 1)),
        *("--platform=manylinux2014_x86_64", "--find-links", scratch),
        *("--dest", root / "opt/lab/wheels", *wanted),
    )


def _unpack_kernel(vmlinuz: Path, kernel: Path) -> None:
    """QEMU boots the bare ELF file too, which spares the emulated CPU seconds of unpacking."""
    image = vmlinuz.read_bytes()
    # The x86 boot protocol gives the sectors of setup code, and where the payload lies after them.
    setup_size = (image[0x1F1] + 1) * 512
    offset, length = struct.unpack_from("<II", image, 0x248)
    packed = kernel.with_suffix(".packed")
    # The payload ends with four bytes that give the unpacked size.
    packed.write_bytes(image[setup_size + offset :][: length - 4])
    # Debian 12 packs it with xz, which zstd reads too.
    run_on_host("zstd", "--decompress", "--rm", packed, "-o", kernel)
