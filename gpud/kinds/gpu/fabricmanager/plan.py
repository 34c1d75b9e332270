"""Fabric Manager's one plan."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from gpud.core.context import Context
from gpud.core.steps import Blocker, Effect, InTurn, ResourcePlan, Step, forget
from gpud.kinds.gpu.fabricmanager import config_file
from gpud.kinds.gpu.fabricmanager.observed import Observed, faults, warnings
from gpud.kinds.gpu.fabricmanager.spec import CONFIG_FILE, RESOURCE, UNIT_COPY, FabricManagerEntry
from gpud.system.conditions import FabricManaged, GpusChanged
from gpud.system.gpu.fabric import RESET, START, Lifecycle
from gpud.system.gpu.switches import Switches
from gpud.system.modules import loading
from gpud.system.systemd import actions, steps
from gpud.system.systemd.settings import Settings, UnitRecord, enabling, veto
from gpud.system.systemd.spec import FABRIC_MANAGER
from gpud.system.targets import SystemdReload, UnitStop
from gpud.system.writing import Replace, backup_path, replacing

_NOTHING = ResourcePlan(RESOURCE)


def plan(found: Observed | None, context: Context) -> list[ResourcePlan]:
    entry = context.desired.one(FabricManagerEntry)
    if found is None:
        return [_NOTHING]
    life = Lifecycle(found.service.unit, found.cards, context)
    if entry is None:
        return [_left_behind(found, life, context)]
    if entry.state == "stopped":
        return [_stopped(found, life)]
    return [_Planner(entry, found, life, context).plan()]


def _only(step: Step) -> ResourcePlan:
    return ResourcePlan(RESOURCE, (step,))


def _blocked(*blockers: Blocker) -> ResourcePlan:
    return ResourcePlan(RESOURCE, blockers=blockers)


def _pending_start(found: Observed, life: Lifecycle) -> ResourcePlan:
    """Whatever else is wrong, a Fabric Manager that gpud stopped is not left stopped."""
    if found.service.unit.running:
        return ResourcePlan(RESOURCE, drops=(START,))
    if life.start_pending and not found.wait:
        return _only(life.start("gpud stopped it"))
    return _NOTHING


def _stopped(found: Observed, life: Lifecycle) -> ResourcePlan:
    base = ResourcePlan(
        RESOURCE, record=UnitRecord(), drops=(START, RESET), watches=life.unit.watches
    )
    if life.unit.running:
        if blockers := [*filter(None, [found.wait]), *life.stop_obstacles()]:
            return base.then(_blocked(*blockers))
        stop = life.stop("the file wants it stopped", for_good=True)
        base = base.then(_only(replace(stop, provides=(GpusChanged(),), replan=True)))
    return base.then(enabling(RESOURCE, found.service, False))


def _left_behind(found: Observed, life: Lifecycle, context: Context) -> ResourcePlan:
    void = RESET, steps.pending_restart(RESOURCE, found.service.unit).id
    pending = _pending_start(found, life).then(
        steps.reloading(RESOURCE, False, context), ResourcePlan(RESOURCE, drops=void)
    )
    if pending.steps or RESOURCE not in context.ledger.records:
        return pending
    if found.service.dropin is None:
        forgetting = forget(RESOURCE, "Fabric Manager as it is")
        return replace(pending, steps=(forgetting,), orphan="it stays as it is")
    removal = Settings(RESOURCE, found.service, None, context).plan()
    return replace(pending.then(removal), orphan="gpud's drop-in is still in place")


@dataclass(frozen=True)
class _Planner:
    entry: FabricManagerEntry
    found: Observed
    life: Lifecycle
    context: Context

    @property
    def installing(self) -> bool:
        return self.entry.match_driver and self.found.version != self.found.driver

    @property
    def retiring(self) -> bool:
        replaceable = self.installing or self.found.vendor_unit is not None
        return self.entry.retire_unit_copy and self.found.unit_copy is not None and replaceable

    @cached_property
    def settings(self) -> Settings:
        keys = config_file.parse(self.found.config), dict(self.entry.config)
        return Settings(RESOURCE, self.found.service, self.entry.dropin, self.context, *keys)

    def plan(self) -> ResourcePlan:
        found, unit = self.found, self.found.service.unit
        base = ResourcePlan(
            RESOURCE,
            record=self.settings.record,
            provides=(FabricManaged(),),
            drops=() if self.life.reset_pending else (RESET,),
            warnings=tuple(warnings(found, retiring=self.retiring, holding=self.entry.hold)),
            watches=(UNIT_COPY, CONFIG_FILE, *unit.watches),
        )
        module = loading(found.umad) if found.umad else _NOTHING
        if blockers := (*self._vetoes(), *module.blockers):
            return base.then(_blocked(*blockers), _pending_start(found, self.life))
        files = module.then(
            self._install(),
            self._hold(),
            self._copy(),
            self._config(),
            self.settings.plan(reload_anyway=self.retiring),
            enabling(RESOURCE, found.service, True),
        )
        reason = self._why_start()
        if reason is None:
            void = [steps.pending_restart(RESOURCE, unit).id]
            if unit.running:
                void.append(START)
            judged = _blocked(*faults(found, self.context))
            return base.then(files, judged, ResourcePlan(RESOURCE, drops=tuple(void)))
        whole = base.then(self._with_start(files, reason))
        return replace(whole, purpose=reason, usable=unit.active == "active")

    def _vetoes(self) -> Iterator[Blocker]:
        found, unit = self.found, self.found.service.unit
        if found.driver is None:
            yield Blocker(
                "the NVIDIA driver is not loaded", "run `modprobe nvidia`; if that fails, see dmesg"
            )
        elif found.wait:
            yield found.wait
        elif found.switches is Switches.PORT_MISSING:
            yield Blocker(
                "this board's NVSwitches are managed over InfiniBand, and there is no InfiniBand "
                "device for their port, as happens without the module mlx5_ib",
                'add a [[kernel_module]] with name = "mlx5_ib"; if it is loaded, see dmesg',
            )
        elif (blocker := veto(unit)) and (unit.exists or not self.installing):
            yield blocker
        elif self.installing and (obstacle := found.packages.obstacle):
            yield replace(obstacle, reason=f"{found.mismatch}, and {obstacle.reason}")

    def _why_start(self) -> str | None:
        unit = self.found.service.unit
        if self.installing:
            return self.found.mismatch
        if not unit.running:
            return None if unit.in_transition else unit.why_down
        if self.settings.needs_restart:
            return "its settings changed"
        if unit.active == "activating":
            return "it is stuck starting under the copy of its unit" if self.retiring else None
        return "it was restarted without a GPU reset" if self.life.reset_pending else None

    def _with_start(self, files: ResourcePlan, reason: str) -> ResourcePlan:
        life, unit = self.life, self.found.service.unit
        resets = life.start_needs_reset
        obstacles = list(life.reset_obstacles() if resets else life.stop_obstacles())
        if unit.active == "active" and not self.installing and "restart" not in self.context.allow:
            cure = "once the node is idle, apply with --allow restart, which resets every GPU"
            obstacles = obstacles or [Blocker(f"it needs a restart: {reason}", cure)]
        # The files can go first, and count from the next start. A package may stop the service.
        harmless = _NOTHING if self.installing else files
        if obstacles:
            explained = [
                each if reason in each.reason else replace(each, reason=f"{reason}; {each.reason}")
                for each in obstacles
            ]
            return harmless.then(_blocked(*explained), _pending_start(self.found, life))
        cycle = [life.stop(reason)] if unit.running else []
        if self.installing:
            cycle += files.steps
        if resets:
            cycle.append(life.reset())
        cycle = [replace(step, can_wait=True) for step in cycle]
        # If gpud stopped it, it starts it again whatever holds up the rest.
        start = replace(life.start(reason), can_wait=unit.running or not life.start_pending)
        requires = tuple(life.reset_requirements()) if resets else ()
        return replace(files, steps=(*harmless.steps, *cycle, start), requires=requires)

    def _install(self) -> ResourcePlan:
        package = self.found.packages.candidate
        if not self.installing or package is None:
            return _NOTHING
        # Its scripts reload systemd. They also stop the service, which gpud does first if it runs.
        stop = (
            ()
            if self.found.service.unit.running
            else (UnitStop(FABRIC_MANAGER, "pause", consent=None),)
        )
        step = Step(
            RESOURCE,
            "install-package",
            f"install {package.name} {package.version}",
            self.found.mismatch,
            self.found.packages.install(package),
            disrupts=(SystemdReload(), *stop),
            consent="packages",
            replan=True,
        )
        return _only(step)

    def _hold(self) -> ResourcePlan:
        known = self.found.packages
        package = known.candidate if self.installing else known.installed
        if not self.entry.hold or package is None or package.held:
            return _NOTHING
        if not self.installing and "packages" not in self.context.allow:
            # As a step it would also hold up a start that needs no consent.
            return _blocked(Blocker(f"{package.name} is not held", "apply with --allow packages"))
        told = "hold-package", f"hold {package.name}", "an upgrade could part it from the driver"
        return _only(Step(RESOURCE, *told, known.hold(package), disrupts=(), consent="packages"))

    def _copy(self) -> ResourcePlan:
        if not self.retiring:
            return _NOTHING
        unit = self.found.service.unit
        hung = (steps.pending_restart(RESOURCE, unit),) if unit.active == "activating" else ()
        effects: list[Effect] = [replacing(self.context, UNIT_COPY, None)]
        if self.found.service.enablement == "enabled":
            # The link that enables it still points at the copy.
            effects.append(actions.systemctl("reenable", "--no-reload", unit=FABRIC_MANAGER))
        return _only(
            Step(
                RESOURCE,
                "retire-unit-copy",
                f"move {UNIT_COPY} to {self.context.state_dir}/backups",
                self.found.shadowing,
                InTurn(tuple(effects)),
                disrupts=(),
                undo=InTurn((Replace(UNIT_COPY, self.found.unit_copy), actions.RELOAD)),
                schedules=(steps.pending_reload(RESOURCE, self.context), *hung),
            )
        )

    def _config(self) -> ResourcePlan:
        old = self.settings.keys_now
        wrong = [(key, value) for key, value in self.entry.config if old.get(key) != value]
        if not wrong:
            return _NOTHING
        return _only(
            Step(
                RESOURCE,
                "set-config",
                f"set {', '.join(f'{key}={value}' for key, value in wrong)} in fabricmanager.cfg",
                ", ".join(f"{key} is {old.get(key, 'not set') or 'empty'}" for key, _ in wrong),
                config_file.SetKeys(wrong, backup_path(self.context, CONFIG_FILE)),
                disrupts=(),
                undo=Replace(CONFIG_FILE, self.found.config) if self.found.config else None,
                schedules=self.settings.pending_restart,
            )
        )
