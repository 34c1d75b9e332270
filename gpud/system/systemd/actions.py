"""The effects of steps on units."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass

from gpud.core.steps import Effect, RefusedError
from gpud.core.store import RUNTIME_FOLDER
from gpud.host.base import Completed, Host
from gpud.host.errors import DeadlineError, HostError
from gpud.system.commands import Command
from gpud.system.systemd import dropins
from gpud.system.systemd.probe import ASK_SYSTEMD, read_unit, show_units

RELOAD = Command(("systemctl", "daemon-reload"), ASK_SYSTEMD)

_LINKING = "enable", "disable", "reenable", "preset", "mask", "unmask"
# A reload can take the GPUs from containers, and --no-reload does not prevent one: for a unit with
# an init script, systemctl runs update-rc.d, which reloads. Offline, that reload is ignored too.
# Skipping the script instead would leave its rc links, by which an upgrade starts a disabled unit.
_OFFLINE = "env", "SYSTEMD_OFFLINE=1"

_PATIENCE = 120.0
_TRIAL_FOLDER = f"{RUNTIME_FOLDER}/trial"
_FAULT = re.compile("ignoring|unknown|invalid|failed", re.IGNORECASE)


def systemctl(*words: str, unit: str) -> Command:
    argv = "systemctl", *words, "--", unit
    return Command(
        (*_OFFLINE, *argv) if words[0] in _LINKING else argv, f"see `journalctl -u {unit}`"
    )


@dataclass(frozen=True)
class Start:
    unit: str
    verb: str = "start"
    block: bool = True

    def run(self, host: Host) -> None:
        if read_unit(host, self.unit).active == "failed":
            # Clears the start limit, which would otherwise refuse a unit that is mended now.
            systemctl("reset-failed", unit=self.unit).run(host)
        argv = ["systemctl", self.verb, *(() if self.block else ("--no-block",)), "--", self.unit]
        # A slow start carries on without gpud, and the next probe reports it as waiting.
        with suppress(DeadlineError):
            answer = host.run(argv, _PATIENCE)
            if answer.status or read_unit(host, self.unit).active == "failed":
                said = answer.stderr.strip().partition("\n")[0] or "it failed at once."
                raise _refusal(host, self.unit, said)


@dataclass(frozen=True)
class Recover:
    """Starts a unit whose old settings are back."""

    unit: str

    def run(self, host: Host) -> None:
        # One that systemd keeps restarting may be up just now, with the settings that it dies of.
        looping = read_unit(host, self.unit).restarts > 0
        Start(self.unit, "restart" if looping else "start").run(host)


@dataclass(frozen=True)
class StaysUp:
    unit: str
    seconds: float = 5

    def begin(self, host: Host) -> Effect | None:
        unit = show_units(host, [self.unit])[self.unit]
        still_starting = unit.has_job and not unit.sub.startswith("auto-restart")
        if unit.runs_once or unit.sub in ("exited", "start") or still_starting:
            return None
        return _SameRun(self.unit, unit.invocation)


@dataclass(frozen=True)
class _SameRun:
    unit: str
    invocation: str

    def run(self, host: Host) -> None:
        unit = show_units(host, [self.unit])[self.unit]
        up = unit.active in ("active", "reloading")
        if up and unit.invocation == self.invocation:
            return
        now = "systemd starts it over" if unit.running else unit.why_down
        raise _refusal(host, self.unit, f"{self.unit} did not stay up: {now}.")


@dataclass(frozen=True)
class TryDropIn:
    """Has systemd read the drop-in from a folder of its own, before it is put in place."""

    unit: str
    text: str

    def run(self, host: Host) -> None:
        if not host.has_program("systemd-analyze"):
            return
        folder = f"{_TRIAL_FOLDER}/{self.unit}.d"
        path = f"{folder}/{dropins.FILE_NAME}"
        host.write_text(path, self.text)
        try:
            trial = self._verify(host)
        finally:
            host.remove(path)
            host.remove(folder)
        # An unknown key is only a warning to systemd, and leaves the exit status at 0.
        said = trial.stderr.splitlines()
        faults = [
            re.sub(r"^\S+ ", "", line) for line in said if path in line and _FAULT.search(line)
        ]
        if trial.status and not faults:
            already = self._verify(host).stderr.splitlines()
            faults = [line for line in said if line not in already and self.unit in line]
        if faults:
            cure = "correct `override` or `append`"
            raise HostError(f"systemd refuses it: {' '.join(faults)}", cure)

    def _verify(self, host: Host) -> Completed:
        search = f"SYSTEMD_UNIT_PATH={_TRIAL_FOLDER}:"
        return host.run(
            ["env", search, "systemd-analyze", "verify", "--man=no", "--", self.unit], _PATIENCE
        )


@dataclass(frozen=True)
class RequireLoaded:
    unit: str

    def run(self, host: Host) -> None:
        load = read_unit(host, self.unit).load
        if load != "loaded":
            raise RefusedError(
                f"systemd now calls it {load}",
                f"see `journalctl -u {self.unit}`, and correct `override` or `append`",
            )


def _refusal(host: Host, unit: str, said: str) -> RefusedError:
    with suppress(HostError):
        log = host.run(
            ["journalctl", "-q", "-b", "-n", "2", "-o", "cat", f"_SYSTEMD_UNIT={unit}"], 10
        )
        if log.status == 0 and log.stdout.strip():
            said += f" Its last words: {' '.join(log.stdout.split())}"
    return RefusedError(said.removesuffix("."), f"see `journalctl -u {unit}`")
