"""Bootstraps a guest's Debian packages: the slow layer, which rarely changes."""

import shutil
from pathlib import Path

from .cache import cached
from .releases import Release
from .tools import LAB, run_on_host

_UNUSED_PATHS = ("/usr/share/doc", "/usr/share/locale", "/usr/share/man")
_UNUSED_DRIVERS = ("gpu", "iio", "media", "net/ethernet", "net/wireless", "staging", "usb")


def debian_root(release: Release) -> Path:
    """The unpacked packages, with slurmd and its NVML plugin but no NVML. Leave it as it is."""
    tarball, plugin = _tarball(release), _nvml_plugin(release)

    def unpack(folder: Path) -> None:
        root = folder / "root"
        root.mkdir()
        run_on_host("tar", "--numeric-owner", "-xf", tarball, "-C", root)
        run_on_host("dpkg-deb", "--extract", plugin, root)
        # Slurm opens the library by this name, which only the development package has.
        (root / "usr/lib/x86_64-linux-gnu/libnvidia-ml.so").symlink_to("libnvidia-ml.so.1")

    return cached(f"root-{release.name}", [plugin.parent.name.encode()], unpack) / "root"


def _tarball(release: Release) -> Path:
    packages = [*(LAB / "guest-packages.txt").read_text().split(), *release.more_packages]
    unused = [
        *_UNUSED_PATHS,
        f"{release.modules}/*/kernel/sound",
        *(f"{release.modules}/*/kernel/drivers/{folder}" for folder in _UNUSED_DRIVERS),
    ]
    options = [
        "--variant=apt",
        "--architectures=amd64",
        f"--include={','.join(packages)}",
        *(f"--dpkgopt=path-exclude={path}/*" for path in unused),
        release.suite,
    ]

    def bootstrap(folder: Path) -> None:
        command = ["mmdebstrap", *_host_proxies(), *options, folder / "root.tar", *_host_mirror()]
        # provision/initramfs.sh makes a much smaller initramfs than Debian's.
        run_on_host(*command, env={"INITRD": "No"})

    return cached(release.name, (option.encode() for option in options), bootstrap) / "root.tar"


def _nvml_plugin(release: Release) -> Path:
    """Slurm's NVML plugin, as a package. Installing it could pull in NVIDIA's real library."""
    download = 'cd "$1" && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get download slurm-wlm-nvml-plugin'
    options = [
        "--variant=extract",
        "--architectures=amd64",
        "--components=contrib",
        f"--extract-hook={download}",
        release.suite,
    ]

    def fetch(folder: Path) -> None:
        run_on_host("mmdebstrap", *_host_proxies(), *options, folder / "apt", *_host_mirror())
        (package,) = folder.glob("apt/*.deb")
        package.rename(folder / "plugin.deb")
        shutil.rmtree(folder / "apt")

    # Slurm loads only plugins of its own version, so this is fetched anew with slurmd.
    inputs = [_tarball(release).parent.name, *options]
    return cached(f"plugin-{release.name}", map(str.encode, inputs), fetch) / "plugin.deb"


def _host_mirror() -> list[str]:
    """The host's own Debian mirror. If it has none, mmdebstrap picks its default."""
    listing = ["apt-get", "indextargets", "--format", "$(REPO_URI)"]
    return run_on_host(*listing, "Origin: Debian", "Label: Debian").split()[:1]


def _host_proxies() -> list[str]:
    settings = run_on_host("apt-config", "dump", "Acquire::http::Proxy", "Acquire::https::Proxy")
    return [f"--aptopt={setting}" for setting in settings.splitlines()]
