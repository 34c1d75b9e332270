"""gpud's own package, and what it means for a node."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from packaging.version import InvalidVersion, Version

from gpud import __version__
from gpud.fleet import versions
from gpud.fleet.answers import Answer, Trouble
from gpud.host.base import Host

NAME = "gpud-reconcile"
_BUILD = "build it with `make deb`"
_BY_HAND = "install gpud there as docs/install.md says, or leave it out with -x"
_FIELDS = "${Package}\\n${Version}\\n${Architecture}\\n${Pre-Depends}"

Action = Literal["install", "upgrade", "downgrade", "keep"]


@dataclass(frozen=True)
class Package:
    version: str = f"{__version__}-1"
    architecture: str = "amd64"
    pythons: tuple[str, ...] = ()
    """The oldest that it runs on, and the first that is too new."""
    data: bytes = field(default=b"", repr=False)

    @property
    def checksum(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @property
    def gpud(self) -> str:
        return self.version.rpartition("-")[0]


def node_script(*commands: str) -> str:
    """The functions of package.sh, and then these lines."""
    return "\n".join([Path(__file__).with_name("package.sh").read_text(), *commands, ""])


def read(host: Host, path: str) -> Package:
    """Raises ValueError with the cause and the cure."""
    file = Path(path).absolute()
    if not file.is_file():
        raise ValueError(f"there is no file {path}; {_BUILD}")
    shown = host.run(["dpkg-deb", "--show", f"--showformat={_FIELDS}", str(file)], 60)
    if shown.status:
        raise ValueError(f"{path} cannot be read as a package ({shown.complaint}); {_BUILD}")
    name, version, architecture, needs = shown.stdout.split("\n", 3)
    if name != NAME or not re.fullmatch(r"\d+\.\d+\.\d+-\d+", version):
        raise ValueError(f"{path} is {name} {version}, and not a build of {NAME}; {_BUILD}")
    if versions.series_of(version) not in versions.NEIGHBOURS:
        raise ValueError(
            f"gpud {__version__} cannot run nodes that have {version}; install that here first"
        )
    pythons = tuple(re.findall(r"python3 \([<>=]+ ([\d.]+)\)", needs))
    return Package(version, architecture, pythons, file.read_bytes())


def judged(survey: Answer, package: Package, *, may_downgrade: bool) -> Answer:
    """The node's survey, with what it `has` and the `action` to take, or else with a trouble."""
    if survey.trouble:
        return survey
    found = survey.result
    installed, running = found["package"], versions.said_in(found["program"])
    # Since the package came, pip may have replaced the program, or someone may have removed it.
    is_whole = installed.rpartition("-")[0] == running
    has = installed if is_whole else running or installed or None
    action = "keep" if is_whole and installed == package.version else _action(has, package)
    if action != "keep" and (why := _why_unfit(found["architecture"], found["python"], package)):
        return Answer(trouble=why)
    if action == "downgrade" and not may_downgrade:
        reason = f"it has gpud {has}, so {package.version} would be a downgrade"
        fix = "add --downgrade, or leave it out with -x"
        return Answer(trouble=Trouble("other-version", reason, fix))
    return Answer({**found, "has": has, "action": action}, version=package.gpud)


def _action(has: str | None, package: Package) -> Action:
    if has is None or has == package.version:
        return "install"
    try:
        # To Python, 0.3.0-2 is a post-release, which gives these versions dpkg's order.
        return "downgrade" if Version(has) > Version(package.version) else "upgrade"
    except InvalidVersion:
        return "downgrade"


def _why_unfit(architecture: str, python: str, package: Package) -> Trouble | None:
    if not architecture:
        return Trouble("no-gpud", "it has no dpkg", _BY_HAND)
    if architecture != package.architecture:
        reason = f"it is {architecture}, and the package is for {package.architecture}"
        return Trouble("no-gpud", reason, f"give it one from `make deb DEB_ARCH={architecture}`")
    series = re.match(r"\d+\.\d+", python)
    if not series:
        return Trouble("no-gpud", "it has no Python", "run `apt-get install python3` there")
    if package.pythons:
        oldest, too_new = package.pythons[0], package.pythons[-1]
        if not Version(oldest) <= Version(series[0]) < Version(too_new):
            reason = (
                f"it has Python {series[0]}, and the package needs {oldest} up to before {too_new}"
            )
            return Trouble("no-gpud", reason, _BY_HAND)
    return None
