"""One GPU's plan. Everything that can block it is checked before its first step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from gpud.core.addresses import address
from gpud.core.kind import Context
from gpud.core.steps import Blocker, Record, ResourcePlan, Step
from gpud.guards.containers.devices import worth_sparing
from gpud.host.nvml.model import Identity, Profile
from gpud.kinds.gpu.mig import catalog, geometry, mode
from gpud.kinds.gpu.mig.computes import Split, split_of
from gpud.kinds.gpu.mig.handover import RIVAL_DISABLED
from gpud.kinds.gpu.mig.names import parse_name, placed_name
from gpud.kinds.gpu.mig.picture import draw_card, draw_change
from gpud.kinds.gpu.mig.reshape import Reshape, reshape
from gpud.kinds.gpu.mig.spec import MigEntry
from gpud.kinds.gpu.mig.wants import UnfitError, resolve_any
from gpud.system.gpu import layouts as records
from gpud.system.gpu import monitors
from gpud.system.gpu.actions import EndProcess
from gpud.system.gpu.guard import guarded
from gpud.system.gpu.impact import Impact
from gpud.system.gpu.probe import Card, User, name_users
from gpud.system.gpu.surroundings import FABRIC_UP, Surroundings, layout_managed
from gpud.system.slurm.draining import Disruption, needs_drain
from gpud.system.slurm.gres import scheduled


def plan_gpu(
    card: Card, entry: MigEntry, cards: Sequence[Card], around: Surroundings, context: Context
) -> ResourcePlan:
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
    known = set(_known_splits(identity, cards, context))

    def planner(card: Card) -> _GpuPlanner:
        change, table = _change(card, identity, entry, known, around, context)
        return _GpuPlanner(resource, card, identity, entry.enabled, change, table, around, context)

    try:
        # A drain outlasts every job, so their processes must not sway the choice of layout.
        chosen = planner(around.once_drained(card))
        if chosen.card != card and not needs_drain(chosen.disruption, around.slurm, context):
            chosen = planner(card)
    except UnfitError as error:
        return _blocked(card, Blocker(error.reason, error.fix))
    return chosen.plan()


def _blocked(card: Card, *blockers: Blocker) -> ResourcePlan:
    figure = () if card.gpu.error else draw_card(card)
    return ResourcePlan(
        address("mig", card.number), blockers=blockers, title=card.name, figure=figure
    )


def _known_splits(
    gpu: Identity, cards: Sequence[Card], context: Context
) -> Iterator[tuple[int, Split]]:
    """Those that any GPU of the same model has now, or was last given."""
    layouts = records.layouts_by_address(context.ledger)
    for card in cards:
        if card.gpu.identity and card.gpu.identity.device_id == gpu.device_id:
            yield from ((each.profile.slices, split_of(each)) for each in card.gpu.instances)
            for name, _, split in records.placements(layouts.get(card.gpu.identity.pci, {})):
                with suppress(ValueError):
                    yield parse_name(name).slices, split


def _change(
    card: Card,
    gpu: Identity,
    entry: MigEntry,
    known: set[tuple[int, Split]],
    around: Surroundings,
    context: Context,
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
    last_applied = records.layouts_by_address(context.ledger).get(gpu.pci, {})
    bound = list(worth_sparing(card, around.containers))
    change = reshape(card, resolved, records.placements(last_applied), bound, known)
    return change, resolved.table


@dataclass(frozen=True)
class _GpuPlanner:
    resource: str
    card: Card
    gpu: Identity
    enabled: bool
    change: Reshape
    table: tuple[Profile, ...]
    around: Surroundings
    context: Context

    @property
    def switching(self) -> bool:
        return self.card.gpu.mig != self.enabled

    @property
    def resets(self) -> bool:
        return self.switching and self.card.resets_to_change_mode

    @property
    def wrongly_pending(self) -> bool:
        return not self.switching and self.card.gpu.pending_mig != self.enabled

    @property
    def record(self) -> Record:
        return records.layout_record(self.card, self.enabled, self.change.goals)

    @property
    def impact(self) -> Impact:
        after = sum(len(goal.split) for goal in self.change.goals)
        lost = self.change.lost_devices()
        return Impact(self.card, lost, self.switching, self.change.adds, after, self.enabled)

    @property
    def disruption(self) -> Disruption | None:
        """None where Slurm need not be asked: bringing back what it knew takes no drain."""
        losing = bool(self.change.losses())
        last = records.layouts_by_address(self.context.ledger).get(self.gpu.pci, {})
        restoring = not losing and all(
            last.get(key) == self.record[key] for key in ("enabled", "instances")
        )
        may_be_held = bool(self.around.slurm.jobs or self.around.slurm.error)
        takes_away = losing or (self.switching and (may_be_held or not restoring))
        if not takes_away and (restoring or not self.change.adds):
            return None
        counted = bool(scheduled([self.card], self.context))
        return Disruption("the GPUs' devices change", takes_away, counted)

    def plan(self) -> ResourcePlan:
        record = self.record
        victims = self._victims()
        steps = tuple(self._steps(victims, record))
        if steps and (blockers := tuple(self._blockers(victims))):
            return _blocked(self.card, *blockers)
        needs = mode.requirements(self.card, self.enabled, self.around) if self.switching else ()
        own = ResourcePlan(
            self.resource,
            self._among_the_rest(steps),
            blockers=tuple(self._pending_under_users()),
            requires=tuple(needs),
            provides=(layout_managed(self.card),),
            record=record,
            warnings=tuple(self._warnings()),
            title=self.card.name,
            figure=draw_change(self.card, self.change, self.enabled, self.table) if steps else (),
        )
        impacts = [impact for impact in [self.impact] if impact.takes_away or impact.adds]
        return guarded(own, impacts, self.disruption, self.around, self.context)

    def _among_the_rest(self, steps: tuple[Step, ...]) -> tuple[Step, ...]:
        if not steps:
            return ()
        # A restart of Fabric Manager resets the GPUs, so it goes first.
        first = replace(steps[0], after=(FABRIC_UP,), needs=(*steps[0].needs, RIVAL_DISABLED))
        return monitors.around(
            (first, *steps[1:]), self.around.monitors, self.context, resets=self.resets
        )

    def _victims(self) -> dict[str, tuple[User, ...]]:
        """Who would lose their work, by what they use."""
        if self.switching and self.card.users:
            return {"the GPU": self.card.users}
        victims: dict[str, tuple[User, ...]] = {}
        for instance, compute in self.change.losses():
            if users := self.card.users_of(instance, compute):
                name = placed_name(instance.profile, instance.start)
                victims[name] = victims.get(name, ()) + users
        return victims

    def _steps(self, victims: dict[str, tuple[User, ...]], record: Record) -> Iterator[Step]:
        # Whether this is safe under running work is not established, so it waits for none.
        if self.wrongly_pending and not self.card.users:
            yield mode.cancel_pending(self.resource, self.card)
        doomed = {
            user.process: (name, user) for name in victims for user in victims[name] if user.process
        }
        for process, (name, user) in doomed.items():
            also = f"; it also runs on GPU {', '.join(map(str, user.other_gpus))}"
            yield Step(
                self.resource,
                "kill-process",
                f"end {process}",
                f"it uses {name}, and no layout can spare that" + (also if user.other_gpus else ""),
                EndProcess(process),
                consent="kill",
                harms=(f"process {process.pid} {process.started}",),
            )
        yield from geometry.removals(self.resource, self.gpu, self.change, self.enabled)
        if self.switching:
            intent = None if self.context.trigger == "restore" else record
            yield mode.switch(self.resource, self.card, self.enabled, intent)
        owe_nodes = self.around.makes_device_nodes
        additions = tuple(geometry.additions(self.resource, self.gpu, self.change, owe_nodes))
        yield from additions
        if additions and owe_nodes:
            yield geometry.make_device_nodes()

    def _blockers(self, victims: dict[str, tuple[User, ...]]) -> Iterator[Blocker]:
        if self.around.wait:
            yield self.around.wait
            return
        if self.context.trigger == "restore" and self.change.losses():
            reason = "it has instances that were not last applied, and `restore` destroys nothing"
            yield Blocker(reason, "see `gpud plan`, then run `gpud apply`")
            return
        if self.switching:
            record = self.context.ledger.records.get(self.resource, {})
            if reboot := mode.reboot_required(
                self.card, self.enabled, record, self.context.boot_id
            ):
                yield reboot
                return
        if self.resets:
            yield from self.around.reset_obstacles([self.card], "the mode change resets the GPU")
        killable = all(user.killable for users in victims.values() for user in users)
        if victims and not (killable and "kill" in self.context.allow):
            busy = "; ".join(f"{name} is used by {name_users(victims[name])}" for name in victims)
            goal = "the mode cannot change" if self.switching else "no layout can spare it"
            cure = "or end it with --allow kill" if killable else "as gpud may not end it"
            yield Blocker(f"{busy}, and {goal}", f"wait for that work to finish, {cure}")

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
