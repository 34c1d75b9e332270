"""The scripts of the versions that come in. They can be read only once they are downloaded.

So a transaction reads them just before it runs, and leaves a note for the next plan.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from gpud.core.context import Context
from gpud.core.store import Store
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.system.packages.model import Package
from gpud.system.packages.script_units import units_in
from gpud.system.systemd.probe import show_units, systemd_runs


@dataclass(frozen=True)
class Vetting:
    note: str
    shown: frozenset[str]
    """The units whose stop or restart has passed the guards."""

    def __call__(self, host: Host, scripts: Mapping[Package, str]) -> None:
        named = {str(package): units_in(text) for package, text in scripts.items()}
        if not any(named.values()) or not systemd_runs(host):
            return
        units = show_units(host, sorted({name for names in named.values() for name in names}))
        for package, names in named.items():
            running = {units[name].real_name for name in names if units[name].running}
            if unseen := ", ".join(sorted(running - self.shown)):
                host.write_text(self.note, json.dumps(noted(host, self.note) | named))
                raise HostError(
                    f"the scripts of {package} may restart {unseen}, which the plan could not know "
                    "before the download; no package was changed",
                    "apply again to see the new plan",
                )


def note_path(host: Host, context: Context) -> str:
    return f"{Store(host, context.state_dir).runtime_folder}/units-of-incoming-packages.json"


def noted(host: Host, note: str) -> dict[str, list[str]]:
    """By name and version."""
    with suppress(HostError, ValueError, TypeError):
        return dict(json.loads(host.read_text(note) or ""))
    return {}
