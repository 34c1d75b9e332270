"""Builds the guest's disk, kernel and initramfs: Debian, the stand-ins and gpud's dependencies."""

import lzma
import shutil
import sys
from pathlib import Path

import tomlkit

from tests.nvml.fake import FakeNvml
from tests.nvml.models import CATALOGUE

from .cache import cached
from .debian import debian_tarball
from .tools import CHECKOUT, LAB, run_on_host

OLD_DRIVER = "570.133.20"
DRIVER = "575.57.08"

_PROVISION_STEPS = "initramfs driver servers consumers fabricmanager venv system"
_GUEST_WHEEL_TAGS = (
    "--python-version=3.11",
    *(f"--platform=manylinux_2_{glibc}_x86_64" for glibc in range(17, 37)),
    "--platform=manylinux2014_x86_64",
)


def guest_image() -> Path:
    """A folder holding root.img, kernel and initramfs."""
    tarball = debian_tarball()
    project = tomlkit.parse((CHECKOUT / "pyproject.toml").read_text()).unwrap()["project"]
    requirements = "".join(f"{requirement}\n" for requirement in project["dependencies"])
    inputs = [tarball.parent.name.encode(), requirements.encode(), Path(__file__).read_bytes()]
    for source in _guest_sources():
        inputs += [bytes(source.relative_to(CHECKOUT)), source.read_bytes()]
    return cached("image", inputs, lambda folder: _build(folder, tarball, requirements))


def _guest_sources() -> list[Path]:
    """What the guest holds under /opt/lab, laid out as in the checkout."""
    nvml = CHECKOUT / "tests/nvml"
    paths = [
        CATALOGUE,
        *(nvml / name for name in ("fake.py", "models.py", "state.py")),
        *nvml.rglob("*.[ch]"),
        *(LAB / name for name in ("agent.py", "wire.py")),
        *(LAB / "provision").iterdir(),
        *(LAB / "stand_ins").rglob("*"),
    ]
    return sorted(path for path in paths if path.is_file())


def _build(folder: Path, tarball: Path, requirements: str) -> None:
    root = folder / "root"
    root.mkdir()
    run_on_host("tar", "--numeric-owner", "-xf", tarball, "-C", root)
    lab = root / "opt/lab"
    for source in _guest_sources():
        copy = lab / source.relative_to(CHECKOUT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
    (lab / "requirements.txt").write_text(requirements)
    _fetch_wheels(lab / "requirements.txt", lab / "wheels", scratch=root / "tmp/wheels")

    clean_environment = ("/usr/bin/env", "-i", "PATH=/usr/sbin:/usr/bin")
    for step in _PROVISION_STEPS.split():
        script = f"/opt/lab/tests/lab/provision/{step}.sh"
        run_on_host("chroot", root, *clean_environment, "sh", script)
    nvml = FakeNvml(root / "usr/bin", root / "var/lib/fake-nvml/state")
    nvml.set_driver_version(DRIVER, follow_module=True)

    (folder / "kernel").write_bytes(_unpack_kernel(next(root.glob("boot/vmlinuz-*"))))
    (root / "boot/lab-initramfs").rename(folder / "initramfs")
    for leftover in [*root.glob("tmp/*"), *root.glob("usr/src/linux-headers-*")]:
        shutil.rmtree(leftover)
    run_on_host("mkfs.ext4", "-q", "-d", root, folder / "root.img", "4G")
    shutil.rmtree(root)


def _fetch_wheels(requirements: Path, wheels: Path, scratch: Path) -> None:
    pip = (sys.executable, "-m", "pip")
    wanted = ("-r", requirements, "installer")
    # Some dependencies publish only sources, and pip fetches only wheels for another Python.
    run_on_host(*pip, "wheel", "--wheel-dir", scratch, *wanted)
    for_guest = ("--only-binary=:all:", *_GUEST_WHEEL_TAGS, "--find-links", scratch)
    run_on_host(*pip, "download", *for_guest, "--dest", wheels, *wanted)


def _unpack_kernel(vmlinuz: Path) -> bytes:
    """QEMU boots the bare ELF file too, which spares the emulated CPU seconds of unpacking."""
    packed = vmlinuz.read_bytes()
    return lzma.LZMADecompressor().decompress(packed[packed.index(b"\xfd7zXZ\0") :])
