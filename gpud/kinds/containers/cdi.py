"""NVIDIA's CDI specs, which name each device for containers and do not follow a MIG change."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpud.core.kind import Context, Kind
from gpud.core.steps import Blocker, Debt, Effect, InTurn, Nothing, ResourcePlan, Step
from gpud.host.base import Host
from gpud.kinds.commands import Command
from gpud.kinds.containers.inspection import CDI_KIND
from gpud.kinds.gpu.impact import DEVICES_CHANGED, NODES_MADE
from gpud.kinds.systemd.actions import Start
from gpud.kinds.systemd.probe import read_units, systemd_runs

CDI_FRESH = "CDI specs fresh"
REFRESH_UNIT = "nvidia-cdi-refresh.service"
REFRESHED_SPEC = "/var/run/cdi/nvidia.yaml"

_FOLDERS = "/etc/cdi", "/var/run/cdi"
_OWED = Debt("cdi", "regenerate")
_DEADLINE = 120.0


@dataclass(frozen=True)
class Spec:
    path: str
    names: tuple[str, ...]

    @property
    def generate(self) -> tuple[str, ...]:
        """The command that writes it anew, with names of the same style."""
        by_type = any(re.match(r"(gpu|mig)\d", name) for name in self.names)
        styles = {
            "index": any(name[:1].isdecimal() for name in self.names),
            "type-index": by_type,
            "uuid": any(name[:4] in ("GPU-", "MIG-") for name in self.names),
        }
        chosen = [f"--device-name-strategy={style}" for style, used in styles.items() if used]
        return "nvidia-ctk", "cdi", "generate", f"--output={self.path}", *chosen * by_type


def read_specs(host: Host) -> tuple[Spec, ...]:
    paths = [f"{folder}/{name}" for folder in _FOLDERS for name in host.listdir(folder)]
    texts = {path: host.read_text(path) or "" for path in paths if path[-5:] in (".yaml", ".json")}
    return tuple(_parse(path, text) for path, text in texts.items() if _is_nvidias(text))


def _is_nvidias(text: str) -> bool:
    return bool(re.search(rf"""kind["']?:\s*["']?{re.escape(CDI_KIND)}(?![\w.-])""", text))


def _parse(path: str, text: str) -> Spec:
    import json

    import yaml

    try:
        # The base loader keeps 0:1 as text, which YAML would otherwise read as a number.
        loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
        spec = json.loads(text) if path.endswith(".json") else yaml.load(text, loader)
        return Spec(path, tuple(str(device["name"]) for device in spec["devices"]))
    except (yaml.YAMLError, ValueError, KeyError, TypeError):
        return Spec(path, ())


def refreshed_after(plan: ResourcePlan, specs: Sequence[Spec]) -> ResourcePlan:
    if not specs:
        return plan
    owing = [
        replace(step, owes=(*step.owes, _OWED)) if step.resource == plan.resource else step
        for step in plan.steps
    ]
    return replace(plan, steps=(*owing, _step(specs)))


def _step(specs: Sequence[Spec]) -> Step:
    summary = f"regenerate {', '.join(spec.path for spec in specs)}"
    return Step("cdi", "regenerate-cdi", summary, "containers find devices there", Nothing())


@dataclass(frozen=True)
class _Observed:
    specs: tuple[Spec, ...]
    has_tool: bool
    has_unit: bool


def _probe(host: Host, context: Context) -> _Observed:
    # At boot that unit is ordered after gpud, so waiting for it would be a deadlock.
    may_wait = context.trigger != "restore" and systemd_runs(host)
    has_unit = may_wait and read_units(host, [REFRESH_UNIT])[REFRESH_UNIT].load == "loaded"
    return _Observed(context.read_once(read_specs, host), host.has_program("nvidia-ctk"), has_unit)


def _plan(found: _Observed, context: Context) -> Iterator[ResourcePlan]:
    own = ResourcePlan("cdi", declared=False)
    if not found.specs:
        yield replace(own, settles=(_OWED,))
    elif not found.has_tool:
        reason = f"{found.specs[0].path} names the old devices, and nvidia-ctk is not installed"
        blocker = Blocker(reason, "install nvidia-container-toolkit-base, or remove that file")
        yield replace(own, blockers=(blocker,), provides=(CDI_FRESH,))
    else:
        step = replace(
            _step(found.specs),
            effect=InTurn(tuple(_regenerate(spec, found) for spec in found.specs)),
            provides=(CDI_FRESH,),
            after=(DEVICES_CHANGED, NODES_MADE),
            pays=(_OWED,),
            always=True,
        )
        yield replace(own, steps=(step,))


def _regenerate(spec: Spec, found: _Observed) -> Effect:
    if found.has_unit and spec.path == REFRESHED_SPEC:
        # The unit has the site's own options for nvidia-ctk.
        return Start(REFRESH_UNIT, "restart")
    return Command(spec.generate, "run that by hand to see why", _DEADLINE, killable=False)


KIND = Kind("cdi", (), _probe, _plan)
