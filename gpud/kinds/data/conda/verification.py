"""Running `verify` as a batch job would: the modules, then the env, then its Python."""

from __future__ import annotations

import json
import posixpath
from dataclasses import dataclass

from gpud.host.base import Host
from gpud.host.errors import DeadlineError, HostError
from gpud.kinds.data.conda import root_inputs
from gpud.kinds.data.conda.spec import CondaEntry
from gpud.system.writing import digest

# What the entry says reaches bash only as arguments. A site's profile sets MODULEPATH, and
# `module` can fail with status 0, hence the look at what is loaded.
_LOAD_MODULES = r"""
gpud_path=$MODULEPATH
. /etc/profile
for gpud_init in /usr/share/{modules,Modules,lmod/lmod}/init/bash; do
    type module &>/dev/null || [ ! -r "$gpud_init" ] || . "$gpud_init"
done
export MODULEPATH=$gpud_path${gpud_path:+:}$MODULEPATH
type module &>/dev/null || { echo "this node has no module command"; exit 97; }
for gpud_name in "${gpud_modules[@]}"; do
    module load "$gpud_name" && module is-loaded "$gpud_name" ||
        { echo "module $gpud_name does not load"; exit 97; }
done
"""
_VERIFY = r"""
gpud_activation=$1 gpud_python=$2 gpud_code=$3 gpud_modules=("${@:4}")
set --
if ((${#gpud_modules[@]})); then
    LOAD_MODULES
fi
eval "$gpud_activation"
[ -x "$gpud_python" ] || { echo "the env has no Python"; exit 98; }
exec "$gpud_python" -s -B -c "$gpud_code"
"""
_SHOW_MODULE_PATH = r"""
gpud_modules=("$@")
set --
LOAD_MODULES
printf '\n%s' "$MODULEPATH"
"""
_CURES = {97: "check `modules` against `module avail`", 98: "add `python` to the entry"}


@dataclass(frozen=True)
class Verification:
    code: str
    modules: tuple[str, ...]
    deadline: float

    @classmethod
    def of(cls, entry: CondaEntry) -> Verification | None:
        return cls(entry.verify, entry.modules, entry.verify_timeout) if entry.verify else None

    @property
    def key(self) -> str:
        return digest(json.dumps([self.code, self.modules]))

    def run(self, host: Host, env: str, *, by_root: bool) -> None:
        host.envs.report_stage("verifying")
        if by_root:
            self._check_modulefiles(host)
        activation = host.envs.conda.activation(env)
        self._bash(
            host, _VERIFY, "verify", activation, f"{env}/bin/python", self.code, *self.modules
        )

    def _check_modulefiles(self, host: Host) -> None:
        """A modulefile is a program, and each can add folders in which the next one is found."""
        checked = {""}
        for position in range(len(self.modules)):
            shown = self._bash(host, _SHOW_MODULE_PATH, "modulepath", *self.modules[:position])
            for folder in sorted({*shown.rpartition("\n")[2].split(":")} - checked):
                # A job runs in the root folder.
                root_inputs.check_tree(host, posixpath.join("/", folder))
                checked.add(folder)

    def _bash(self, host: Host, script: str, *words: str) -> str:
        script = script.replace("LOAD_MODULES", _LOAD_MODULES)
        try:
            answer = host.envs.run(["bash", "-c", script, *words], {}, self.deadline)
        except DeadlineError as error:
            raise HostError(error.reason, "raise `verify_timeout` if it needs longer") from error
        if answer.status:
            last = answer.stdout.strip().rpartition("\n")[2]
            how = f"signal {-answer.status}" if answer.status < 0 else f"status {answer.status}"
            cure = _CURES.get(answer.status, "correct the env's packages, `modules` or `verify`")
            raise HostError(last if last and answer.status > 0 else f"it ended with {how}", cure)
        return answer.stdout


@dataclass(frozen=True)
class VerifyPublished:
    """The job that verifies an env apart from its build."""

    verification: Verification
    env: str
    by_root: bool

    def __call__(self, host: Host) -> None:
        if self.by_root:
            # Its Python may import any file in it.
            root_inputs.check_tree(host, self.env)
        self.verification.run(host, self.env, by_root=self.by_root)
