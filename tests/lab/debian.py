"""Bootstraps the guest's Debian packages: the slow layer, which rarely changes."""

from pathlib import Path

from .cache import cached
from .tools import LAB, run_on_host

_SUITE = "bookworm"
_UNUSED_PATHS = (
    "/usr/share/doc/*",
    "/usr/share/locale/*",
    "/usr/share/man/*",
    "/lib/modules/*/kernel/sound/*",
    *(
        f"/lib/modules/*/kernel/drivers/{folder}/*"
        for folder in ("gpu", "iio", "media", "net/ethernet", "net/wireless", "staging", "usb")
    ),
)


def debian_tarball() -> Path:
    packages = (LAB / "guest-packages.txt").read_text().split()
    options = [
        "--variant=apt",
        "--architectures=amd64",
        f"--include={','.join(packages)}",
        *(f"--dpkgopt=path-exclude={path}" for path in _UNUSED_PATHS),
        _SUITE,
    ]

    def bootstrap(folder: Path) -> None:
        command = ["mmdebstrap", *_host_proxies(), *options, folder / "root.tar", *_host_mirror()]
        # provision/initramfs.sh makes a much smaller initramfs than Debian's.
        run_on_host(*command, env={"INITRD": "No"})

    return cached("debian", (option.encode() for option in options), bootstrap) / "root.tar"


def _host_mirror() -> list[str]:
    """The host's own Debian mirror. If it has none, mmdebstrap picks its default."""
    listing = ["apt-get", "indextargets", "--format", "$(REPO_URI)"]
    return run_on_host(*listing, "Origin: Debian", "Label: Debian").split()[:1]


def _host_proxies() -> list[str]:
    settings = run_on_host("apt-config", "dump", "Acquire::http::Proxy", "Acquire::https::Proxy")
    return [f"--aptopt={setting}" for setting in settings.splitlines()]
