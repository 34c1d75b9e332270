"""Units as they will be, once the unit files and drop-ins that other entries declare are there."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace

from gpud.core.context import Context
from gpud.host.base import Host
from gpud.system.declared_files import coming_texts
from gpud.system.systemd import dropins
from gpud.system.systemd.probe import Configured

# In the order in which systemd looks for a unit.
_FOLDERS = (
    dropins.UNIT_FOLDER,
    *(f"{root}/systemd/system" for root in ("/run", "/usr/local/lib", "/usr/lib", "/lib")),
)
_INSTALLS = "WantedBy", "RequiredBy", "UpheldBy", "Alias"


def unit_of_file(path: str) -> str | None:
    folder, name = posixpath.split(path)
    return name if folder in _FOLDERS else None


def unit_configured_by(path: str) -> str | None:
    """The unit whose file or drop-in this is."""
    folder = unit_of_file(posixpath.dirname(path)) if path.endswith(".conf") else None
    return folder.removesuffix(".d") if folder else unit_of_file(path)


def declared_for(host: Host, context: Context, name: str) -> dict[str, str]:
    """The text of each, by path. That of a file which is to be removed is empty."""
    names = {name, re.sub(r"@.+\.", "@.", name)}
    by_unit = context.read_once(_by_unit, host, context)
    return {path: text for each in sorted(names) for path, text in by_unit.get(each, {}).items()}


def _by_unit(host: Host, context: Context) -> dict[str, dict[str, str]]:
    units: dict[str, dict[str, str]] = {}
    for path, text in coming_texts(host, context).items():
        if name := unit_configured_by(path):
            units.setdefault(name, {})[path] = text
    return units


def as_it_will_be(host: Host, context: Context, found: Configured) -> tuple[Configured, list[str]]:
    """Also gives the files that this rests on."""
    unit = found.unit
    coming = {
        path: text
        for path, text in declared_for(host, context, unit.name).items()
        if text != (host.read_text(path) or "")
    }
    written = {path: text for path, text in coming.items() if text}
    gets_file = any(map(unit_of_file, written))
    after = found
    if gets_file if not unit.exists else coming and unit.load in ("bad-setting", "error"):
        after = replace(after, unit=replace(unit, load="loaded"))
    installs = any(
        key in _INSTALLS for text in written.values() for _, key, _ in dropins.parse(text)
    )
    if after.unit.exists and written and found.enablement in ("", "static"):
        after = replace(after, enablement="disabled" if installs else "static")
    later = tuple((path, coming.get(path, text)) for path, text in found.later_dropins)
    after = replace(after, later_dropins=later)
    return after, [] if after == found else [*coming]
