"""`[[unit]]`, and the keys that it shares with `[fabricmanager]`."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import Field

from gpud.core.spec import Entry, Finding, Flag, Keyword
from gpud.system.systemd import dropins, vital
from gpud.system.systemd.spec import Append, Override, UnitName

MIG_MANAGER = "nvidia-mig-manager.service"

# Stopping one of these ends other people's jobs, containers or logins.
_RUN_WORK = (
    *("slurmd", "slurmstepd", "pbs", "pbs_mom", "lsfd", "condor", "sgeexecd*", "flux"),
    *("docker", "dockerd", "containerd", "crio", "podman", "nomad", "lxc", "lxd", "incus"),
    *("kubelet", "k3s", "k3s-*", "rke2-*", "k0sworker", "k0scontroller", "microk8s", "k8s"),
    *("jupyter", "jupyter-*", "jupyterhub", "jupyterlab", "rstudio-server", "code-server"),
    *("ssh", "sshd", "user", "getty", "serial-getty", "cron", "crond", "atd"),
    *("libvirtd", "systemd-nspawn", "gitlab-runner", "actions.runner.*"),
)


def runs_work(name: str) -> bool:
    """An instance goes by its template, and `snap.docker.dockerd` by its snap or its program."""
    stem = name.removesuffix(".service").partition("@")[0]
    names = stem.split(".")[1:] if stem.startswith("snap.") else [stem]
    return any(fnmatchcase(each, pattern) for each in names for pattern in _RUN_WORK)


class DropInEntry(Entry):
    override: Override = ()
    append: Append = ()

    @property
    def dropin(self) -> str | None:
        return dropins.render(self.override, self.append)

    def findings(self) -> Iterator[Finding]:
        replaced = {setting[:2] for setting in self.override}
        for section, key, _ in self.append:
            if (section, key) in replaced:
                yield Finding("append", f"{key} is in `override` too; list all its values in one")
        yield from self._harmful_settings()

    def _harmful_settings(self) -> Iterator[Finding]:
        for table, settings in ("override", self.override), ("append", self.append):
            for _, key, values in settings:
                for word in " ".join(values).split():
                    if harm := vital.harm_of_assignment(key, word.strip("\"'")):
                        yield Finding(table, f"{harm}; remove {key}={word}")


class UnitEntry(DropInEntry):
    """A systemd unit that is already installed."""

    section = "unit"

    name: UnitName
    state: Annotated[Literal["running", "stopped", "absent"], Keyword] | None = Field(
        default=None, description='Not managed if left out; "absent" removes gpud\'s drop-in'
    )
    enabled: Flag | None = Field(
        default=None, description="Started at boot; not managed if left out"
    )
    gpu_monitor: Flag = Field(
        default=False, description="It only watches the GPUs, so gpud pauses it to change them"
    )

    def findings(self) -> Iterator[Finding]:
        yield from super().findings()
        if self.state == "absent" and self.dropin:
            table = "override" if self.override else "append"
            yield Finding(table, 'state = "absent" removes the drop-in; remove one of the two')
        if harm := vital.harm_of_start(self.name):
            if self.state == "running":
                yield Finding("state", f'{harm}; remove state = "running"')
            if self.enabled:
                yield Finding("enabled", f"{harm}; remove enabled = true")
        if harm := vital.harm_of_stop(self.name):
            if self.state == "stopped":
                yield Finding("state", f'{harm}; remove state = "stopped"')
            if self.gpu_monitor:
                yield Finding("gpu_monitor", f"{harm}; remove `gpu_monitor`")
        if self.gpu_monitor and not self.name.endswith(".service"):
            yield Finding("gpu_monitor", "only a service can be paused; name the service")
        if self.gpu_monitor and runs_work(self.name):
            harm = f"{self.name} runs other people's work, which a pause would end"
            yield Finding("gpu_monitor", f"{harm}; remove `gpu_monitor`")
        if self.gpu_monitor and self.name == MIG_MANAGER:
            yield Finding("gpu_monitor", f"{self.name} changes the GPUs; remove `gpu_monitor`")

    def _harmful_settings(self) -> Iterator[Finding]:
        # Such a unit runs only when the node is on its way down already.
        if not vital.harm_of_start(self.name):
            yield from super()._harmful_settings()

    def running_units(self) -> list[str]:
        return [self.name] if self.state == "running" else []

    def edges(self, *keys: str) -> list[str]:
        """The units that its drop-in names under these keys."""
        settings = *self.override, *self.append
        lines = [line for _, key, values in settings if key in keys for line in values]
        return " ".join(lines).split()

    def claims(self) -> list[str]:
        return [self.name, dropins.path_for(self.name)]
