"""One GPU's plan. Everything that can block it is checked before its first step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from gpud.core.addresses import address
from gpud.core.context import Context
from gpud.core.steps import Blocker, ResourcePlan, Step
from gpud.core.targets import Workload
from gpud.host.nvml.model import Identity, Profile
from gpud.kinds.gpu.mig import catalog, geometry, mode
from gpud.kinds.gpu.mig.computes import Split, split_of
from gpud.kinds.gpu.mig.names import parse_name, placed_name
from gpud.kinds.gpu.mig.picture import draw_card, draw_change
from gpud.kinds.gpu.mig.reshape import Reshape, reshape
from gpud.kinds.gpu.mig.spec import MigEntry
from gpud.kinds.gpu.mig.wants import UnfitError, resolve_any
from gpud.system.conditions import FabricUp, GpusChanged, LayoutManaged
from gpud.system.gpu.layouts import GpuRecord, PlacedInstance, layouts_by_address
from gpud.system.gpu.probe import Card, name_users
from gpud.system.targets import NewLayout


@dataclass(frozen=True)
class Observed:
    cards: tuple[Card, ...] = ()
    rival_enabled: bool = False
    work: tuple[Workload, ...] = ()
    """This and the rest are read only if a GPU has to change."""
    wait: Blocker | None = None
    """The driver is being replaced."""
    fabric_down: bool = False
    """The board has NVSwitches, and Fabric Manager is not running."""
    makes_device_nodes: bool = False


def plan_gpu(card: Card, entry: MigEntry, found: Observed, context: Context) -> ResourcePlan:
    resource = address("mig", card.number)
    if card.gpu.error or not card.gpu.identity:
        assert card.gpu.error
        return _blocked(card, Blocker.from_error(card.gpu.error))
    if card.gpu.mig is None:
        if not entry.enabled:
            return ResourcePlan(resource, title=card.name)
        cure = 'leave it out of `gpus`; "all" skips such GPUs'
        return _blocked(card, Blocker(f"{card.name} does not support MIG", cure))
    identity = card.gpu.identity
    try:
        change, table = _change(card, identity, entry, found, context)
    except UnfitError as error:
        return _blocked(card, Blocker(error.reason, error.fix))
    return _GpuPlanner(
        resource, card, identity, entry.enabled, change, table, found, context
    ).plan()


def _blocked(card: Card, *blockers: Blocker) -> ResourcePlan:
    figure = () if card.gpu.error else draw_card(card)
    return ResourcePlan(
        address("mig", card.number), blockers=blockers, title=card.name, figure=figure
    )


def _known_splits(
    gpu: Identity, cards: Sequence[Card], context: Context
) -> Iterator[tuple[int, Split]]:
    """Those that any GPU of the same model has now, or was last given."""
    layouts = layouts_by_address(context.ledger)
    for card in cards:
        if card.gpu.identity and card.gpu.identity.device_id == gpu.device_id:
            yield from ((each.profile.slices, split_of(each)) for each in card.gpu.instances)
            for name, _, split in layouts.get(card.gpu.identity.pci, GpuRecord()).placements:
                with suppress(ValueError):
                    yield parse_name(name).slices, split


def _change(
    card: Card, gpu: Identity, entry: MigEntry, found: Observed, context: Context
) -> tuple[Reshape, tuple[Profile, ...]]:
    model = catalog.model_of(gpu)
    # While MIG is off a driver may answer wrongly or not at all, so the built-in table leads.
    tables = [*(model.tables if model and not card.gpu.mig else ()), card.gpu.profiles]
    tables = [table for table in tables if any(profile.starts for profile in table)]
    if not entry.enabled or (not tables and not card.gpu.mig):
        return Reshape((), card.gpu.instances), tables[0] if tables else ()
    if not tables:
        raise UnfitError(
            "MIG is on, but the driver offers no profiles", "see `nvidia-smi mig -lgip`"
        )
    resolved = resolve_any(entry.requests, tables)
    last_applied = layouts_by_address(context.ledger).get(gpu.pci, GpuRecord())
    known = set(_known_splits(gpu, found.cards, context))
    change = reshape(card, resolved, last_applied.placements, found.work, known)
    return change, resolved.table


@dataclass(frozen=True)
class _GpuPlanner:
    resource: str
    card: Card
    gpu: Identity
    enabled: bool
    change: Reshape
    table: tuple[Profile, ...]
    found: Observed
    context: Context

    @property
    def switching(self) -> bool:
        return self.card.gpu.mig != self.enabled

    @property
    def wrongly_pending(self) -> bool:
        return not self.switching and self.card.gpu.pending_mig != self.enabled

    @cached_property
    def record(self) -> GpuRecord:
        instances = tuple(
            PlacedInstance(profile=goal.profile.name, start=goal.start, compute=goal.split)
            for goal in self.change.goals
        )
        card = self.card
        return GpuRecord(pci=card.pci, uuid=card.uuid, enabled=self.enabled, instances=instances)

    def plan(self) -> ResourcePlan:
        layout = NewLayout(self.card, self.record, self.change.adds)
        steps = [replace(step, disrupts=(layout, *step.disrupts)) for step in self._steps()]
        if steps:
            if blocker := self._blocker():
                return _blocked(self.card, blocker)
            if self.change.adds and self.found.makes_device_nodes:
                steps.append(geometry.make_device_nodes())
            # A restart of Fabric Manager resets the GPUs, so it goes first.
            steps[0] = replace(steps[0], after=(FabricUp(),))
            steps[-1] = replace(
                steps[-1], provides=(*steps[-1].provides, GpusChanged()), replan=True
            )
        needs = mode.requirements(self.card, self.enabled, self.found.fabric_down)
        return ResourcePlan(
            self.resource,
            tuple(steps),
            blockers=tuple(self._pending_under_users()),
            requires=tuple(needs) if self.switching else (),
            provides=(LayoutManaged(self.card.uuid),),
            record=self.record,
            warnings=tuple(self._warnings()),
            title=self.card.name,
            figure=draw_change(self.card, self.change, self.enabled, self.table) if steps else (),
            figure_if_blocked=draw_card(self.card) if steps else (),
        )

    def _steps(self) -> Iterator[Step]:
        # Whether this is safe under running work is not established, so it waits for none.
        if self.wrongly_pending and not self.card.users:
            yield mode.cancel_pending(self.resource, self.card)
        yield from geometry.removals(self.resource, self.card, self.change, self.enabled)
        if self.switching:
            intent = None if self.context.trigger == "restore" else self.record
            yield mode.switch(self.resource, self.card, self.enabled, intent)
        yield from geometry.additions(
            self.resource, self.gpu, self.change, self.found.makes_device_nodes
        )

    def _blocker(self) -> Blocker | None:
        if self.found.wait:
            return self.found.wait
        if self.context.trigger == "restore" and self.change.losses():
            reason = "it has instances that were not last applied, and `restore` destroys nothing"
            return Blocker(reason, "see `gpud plan`, then run `gpud apply`")
        if not self.switching:
            return None
        record = self.context.ledger.record(GpuRecord, self.resource)
        return mode.reboot_required(self.card, self.enabled, record, self.context.boot_id)

    def _pending_under_users(self) -> Iterator[Blocker]:
        if self.wrongly_pending and self.card.users:
            yield Blocker(
                f"MIG {mode.on_or_off(not self.enabled)} is pending, and the GPU is used by "
                f"{name_users(self.card.users)}",
                "apply again when it is idle, and before the next reset or reboot",
            )

    def _warnings(self) -> Iterator[str]:
        if self.switching and self.enabled and not self.table:
            yield f"{self.card.name} lists no profiles yet; instances are planned once MIG is on"
        for goal in self.change.goals:
            if goal.existing and goal.reached and goal.split == (goal.profile.slices,):
                has = goal.kept[0].profile.sms
                most = max(profile.sms for profile in goal.existing.compute_profiles)
                if has < most:
                    yield (
                        f"{self.resource}: the compute instance of "
                        f"{placed_name(goal.profile, goal.start)} has {has} of {most} SMs; once "
                        "no job or container uses it, destroy it with `nvidia-smi mig -dci`, and "
                        "gpud makes a full one"
                    )
