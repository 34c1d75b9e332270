"""The one call of pip in a build."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from gpud.host.base import Completed, Host
from gpud.host.errors import HostError
from gpud.kinds.data.conda.inventory import Inventory
from gpud.kinds.data.conda.request import Request

_DEADLINE = 4 * 3600.0
_CONSTRAINTS = ".gpud-constraints.txt"


def install(
    host: Host, env: str, request: Request, by_conda: Inventory, pins: Sequence[str], cache: str
) -> None:
    """A wheel given by path is the only candidate for its project, and conda's are held by the
    constraints. So a conflict fails, where a second call would swap a package."""
    host.envs.report_stage("running pip")
    _check_owners(request, by_conda)
    host.write_text(f"{env}/{_CONSTRAINTS}", "\n".join([*_held(by_conda), *pins, ""]))
    # /tmp is often too small to unpack a wheel of gigabytes.
    scratch = f"{env}/.gpud-tmp"
    host.make_folder(scratch)
    variables = {
        "TMPDIR": scratch,
        "PIP_CACHE_DIR": f"{cache}/pip",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_ROOT_USER_ACTION": "ignore",
        # Otherwise a pip.conf could add indexes to the declared one.
        **({"PIP_CONFIG_FILE": "/dev/null"} if request.index_url else {}),
    }

    def pip(*words: str) -> Completed:
        return host.envs.run([f"{env}/bin/python", "-I", "-m", "pip", *words], variables, _DEADLINE)

    # conda's own packages often disagree with their Python metadata, which is not ours to mend.
    before = pip("check").stdout.splitlines()
    index = [f"--index-url={request.index_url}"] if request.index_url else []
    answer = pip(
        *("install", "--no-input", "--no-user", "--progress-bar=off", "--no-warn-script-location"),
        f"--constraint={env}/{_CONSTRAINTS}",
        *index,
        *(wheel.path for wheel in request.wheels),
        *request.pip,
    )
    if answer.status:
        raise HostError(_complaint(answer), "correct `pip`, `wheels` or `index_url`")
    host.envs.report_stage("running pip check")
    answer = pip("check")
    if answer.status and (new := [ln for ln in answer.stdout.splitlines() if ln not in before]):
        raise HostError(" ".join(new), "choose versions that agree")
    host.envs.remove_tree(scratch)


def _check_owners(request: Request, by_conda: Inventory) -> None:
    if not any(package.name == "pip" for package in by_conda.packages.values()):
        raise HostError("the env has no pip", "add pip to the lock file")
    owned = {dist.project: dist.folder for dist in by_conda.dists}
    for wheel in request.wheels:
        for package in by_conda.packages.values():
            if owned.get(wheel.project) in package.folders:
                raise HostError(
                    f"conda's {package.name} and {wheel.path} are both {wheel.project}",
                    "move the conda packages that bring it in to `pip`",
                )


def _held(by_conda: Inventory) -> list[str]:
    versions = {}
    for dist in by_conda.dists:
        with suppress(InvalidVersion):
            versions[dist.project] = Version(dist.version)
    return [f"{name}=={version}" for name, version in versions.items()]


def _complaint(answer: Completed) -> str:
    lines = [line.strip() for line in answer.stdout.splitlines()]
    unreachable = [line for line in lines if "Retrying" in line][-1:]
    causes = [line for line in lines if re.search(r"^The user requested|^\S+ \S+ depends on", line)]
    errors = [line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR: ")]
    errors = [line for line in errors if not line.startswith(("Ignored", "ResolutionImpossible"))]
    cause = ["the index does not answer"] if unreachable else []
    return "; ".join([*cause, *errors[:1], *causes]) or answer.complaint
