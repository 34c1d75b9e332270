"""How the simulated systemd reads units from their files, and the dependencies between them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from importlib.resources import files

from gpud.host.base import as_bytes
from gpud.sim import mounts
from gpud.sim.state import NodeState, SimUnit

FORWARD = "Requires", "Requisite", "Wants", "BindsTo", "PartOf", "Conflicts", "PropagatesStopTo"
INVERSE = {
    "RequiredBy": "Requires",
    "RequisiteOf": "Requisite",
    "WantedBy": "Wants",
    "BoundBy": "BindsTo",
    "ConsistsOf": "PartOf",
    "ConflictedBy": "Conflicts",
    "TriggeredBy": "Triggers",
}
EDGES = (*FORWARD, "Triggers", *INVERSE)
RESTARTS = "RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf"
STOPS = (*RESTARTS, "PropagatesStopTo")
NEEDS = "Requires", "BindsTo"
PULLS_IN = (*NEEDS, "Wants")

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
        for folder in [f"{each}/{name}.d/" for each in reversed(search)]
        for path in state.files
        if path.startswith(folder) and path.endswith(".conf")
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


def loaded(state: NodeState, name: str) -> SimUnit:
    """One that systemd has not found yet is looked for again."""
    unit = state.units.get(name) or SimUnit()
    if not unit.files:
        fresh, _ = read_unit(state, name)
        unit.files, unit.settings = fresh.files, fresh.settings
    if unit.files:
        state.units[name] = unit
    if name.endswith(".mount"):
        path = mount_units(state).get(name)
        unit.active = "active" if path and mounts.holder(state, path).path == path else "inactive"
    return unit


def load_state(state: NodeState, name: str, unit: SimUnit) -> str:
    if name in state.masked:
        return "masked"
    if not unit.files and name not in mount_units(state):
        return "not-found"
    commands = len(unit.settings.get("ExecStart", ()))
    if commands == 1 or (commands and unit.settings.get("Type") == ["oneshot"]):
        return "loaded"
    return "bad-setting" if name.endswith(".service") else "loaded"


def mount_units(state: NodeState) -> dict[str, str]:
    """The path of each: what is mounted, and what fstab listed at the last reload."""
    paths = *_listed(state.storage.loaded_fstab), "/", *(each.path for each in state.storage.mounts)
    return {mount_unit(path): path for path in paths}


@lru_cache
def _listed(fstab: str | None) -> tuple[str, ...]:
    return tuple(row[1] for row in mounts.fstab_rows(fstab) if row[1].startswith("/"))


@lru_cache(maxsize=4096)
def mount_unit(path: str) -> str:
    """As `systemd-escape --path --suffix=mount` names it."""
    raw = as_bytes(path.strip("/"))
    escaped = re.sub(rb"^\.|[^\w/:.]", lambda found: b"\\x%02x" % found[0][0], raw)
    return f"{escaped.decode().replace('/', '-') or '-'}.mount"


class Graph:
    """The dependencies as they are now. A unit that a loaded one names is loaded too."""

    def __init__(self, state: NodeState, *names: str) -> None:
        self._state = state
        self._edges: dict[tuple[str, str], list[str]] = {}
        paths = mount_units(state)
        waiting = list(dict.fromkeys([*state.units, *paths, *names]))
        for name in waiting:
            for source, kind, target in _declared(name, loaded(state, name), paths):
                if source != target:
                    self._edges.setdefault((source, kind), []).append(target)
                    self._edges.setdefault((target, f"~{kind}"), []).append(source)
                if target not in waiting:
                    waiting.append(target)

    def along(self, name: str, *kinds: str) -> list[str]:
        found: list[str] = []
        for kind in kinds:
            found += self._edges.get((name, f"~{INVERSE[kind]}" if kind in INVERSE else kind), ())
        return [*dict.fromkeys(found)] if found else found

    def reach(self, names: Iterable[str], kinds: Iterable[str]) -> list[str]:
        """These, and then whatever the edges lead to."""
        found = list(dict.fromkeys(names))
        for name in found:
            found += [each for each in self.along(name, *kinds) if each not in found]
        return found

    def jobs(
        self,
        names: Iterable[str],
        kinds: Iterable[str],
        *,
        stopping: bool,
        unasked: Iterable[str] = (),
    ) -> list[str]:
        """As `reach`, less the jobs that would change nothing and those that no job then asks for.

        The jobs of `unasked` come from one that has been dropped.
        """
        names = list(names)
        reached = self.reach([*names, *unasked], kinds)
        found = [each for each in reached if each in names or self.runs(each) == stopping]
        while True:
            asked = {*names, *(each for name in found for each in self.along(name, *kinds))}
            if asked.issuperset(found):
                return found
            found = [each for each in found if each in asked]

    def restarted(self, name: str) -> list[str]:
        """A restart is not passed on by a unit that does not run."""
        found = [name]
        for one in found:
            found += [n for n in self.along(one, *RESTARTS) if n not in found and self.runs(n)]
        return found

    def runs(self, name: str) -> bool:
        return loaded(self._state, name).active in ("active", "activating")

    def rivals(self, names: Iterable[str]) -> list[str]:
        return [each for name in names for each in self.along(name, "Conflicts", "ConflictedBy")]

    def contradictory(self, names: list[str]) -> bool:
        """To start these, one of them would have to stop."""
        return not {*names}.isdisjoint(self.reach(self.rivals(names), STOPS))


def _declared(name: str, unit: SimUnit, paths: dict[str, str]) -> list[tuple[str, str, str]]:
    def words(key: str) -> list[str]:
        return " ".join(unit.settings.get(key, ())).split()

    kinds = [kind for kind in FORWARD if unit.settings.get(kind)]
    edges = [(name, kind, other) for kind in kinds for other in words(kind)]
    below = words("RequiresMountsFor") + ([paths[name]] if name in paths else [])
    for mount, path in paths.items() if below else ():
        if path != "/" and any(mounts.within(each, path) for each in below):
            edges.append((name, "Requires", mount))
    stem, _, suffix = name.rpartition(".")
    if suffix in ("socket", "timer", "path") and unit.files:
        [triggered] = words("Service") or words("Unit") or [f"{stem}.service"]
        edges.append((name, "Triggers", triggered))
    if unit.linked:
        edges += [(other, "Wants", name) for other in words("WantedBy")]
        edges += [(other, "Requires", name) for other in words("RequiredBy")]
    return edges
