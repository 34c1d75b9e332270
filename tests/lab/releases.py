"""The Debian releases that the lab has a guest of."""

from typing import NamedTuple


class Release(NamedTuple):
    name: str
    suite: str
    python: str
    glibc_minor: int
    # Where the kernel's package puts its modules. dpkg does not follow /lib when it excludes paths.
    modules: str
    more_packages: tuple[str, ...] = ()


DEBIAN_12 = Release("debian12", "bookworm", "3.11", 36, "/lib/modules")
_ENGINES = ("docker-cli", "docker-compose", "podman", "podman-compose")
DEBIAN_13 = Release("debian13", "trixie", "3.13", 41, "/usr/lib/modules", _ENGINES)
RELEASES = {release.name: release for release in (DEBIAN_12, DEBIAN_13)}
