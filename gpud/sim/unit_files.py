"""How the simulated systemd finds and reads a unit's files."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from gpud.sim.state import NodeState, SimUnit

SEARCH_PATH = "/etc/systemd/system", "/lib/systemd/system"
GENERATED = "/run/systemd/generator.late"

# Given again, these add a value. Any other key replaces the earlier one.
_LISTS = re.compile(
    r"Environment(File)?|Exec(Condition|Start|Stop|Reload)(Pre|Post)?"
    r"|RequiredBy|WantedBy|Also|Alias|Documentation|DeviceAllow"
    r"|(Condition|Assert|Listen)[A-Z].*|On(Failure|Success)|.*Paths|SupplementaryGroups"
)
# These add a value too, and an empty one does not clear them.
_DEPENDENCIES = re.compile(
    r"After|Before|Conflicts|(Requires|Wants)(MountsFor)?|Requisite|BindsTo|PartOf|PropagatesStopTo"
)


@cache
def known_keys() -> frozenset[tuple[str, str]]:
    """Each with a section that takes it."""
    text = files("gpud.sim").joinpath("unit_keys.txt").read_text()
    return frozenset(
        (section, key)
        for sections, keys in re.findall(r"(?m)^\[(.*)\]([^\[]*)", text)
        for section in sections.split()
        for key in keys.split()
    )


def init_script(state: NodeState, name: str) -> str | None:
    path = f"/etc/init.d/{name.removesuffix('.service')}"
    return path if name.endswith(".service") and path in state.files else None


def read_unit(
    state: NodeState, name: str, search: Sequence[str] = SEARCH_PATH
) -> tuple[SimUnit, list[str]]:
    """The unit as its files are now, and systemd's warnings about them."""
    if main := next((path for each in search if (path := f"{each}/{name}") in state.files), None):
        texts = {main: state.files[main].content}
    elif script := init_script(state, name):
        texts = {f"{GENERATED}/{name}": f"[Service]\nType=forking\nExecStart={script} start\n"}
    else:
        return SimUnit(), []
    by_name = {
        posixpath.basename(path): path
        for folder in reversed(search)
        for path in state.files
        if path.startswith(f"{folder}/{name}.d/") and path.endswith(".conf")
    }
    texts |= {path: state.files[path].content for _, path in sorted(by_name.items())}
    unit = SimUnit([*texts])
    sections = "Unit", "Install", "Service", name.rpartition(".")[2].title()
    warnings = [
        f"{path}:{warning}"
        for path, text in texts.items()
        for warning in _take_settings(unit, text or "", sections)
    ]
    return unit, warnings


def _take_settings(unit: SimUnit, text: str, sections: Sequence[str]) -> list[str]:
    section, warnings = "", []
    for number, line in enumerate(text.split("\n"), 1):
        key, equals, value = line.partition("=")
        if line.startswith("["):
            section = line.strip("[]")
            if section not in sections:
                warnings.append(f"{number}: Unknown section '{section}'. Ignoring.")
        elif not equals or line.startswith(("#", ";", "X-")) or section not in sections:
            continue
        elif (section, key) not in known_keys():
            warnings.append(f"{number}: Unknown key '{key}' in section [{section}], ignoring.")
        elif _DEPENDENCIES.fullmatch(key):
            earlier = unit.settings.setdefault(key, [])
            if value:
                earlier.append(value)
        else:
            earlier = unit.settings.get(key, []) if _LISTS.fullmatch(key) else []
            unit.settings[key] = [*earlier, value.replace("%%", "%")] if value else []
    return warnings
