"""Takes the requests up, writes the file, reloads, and answers. All nodes that ask share a reload.

From taking a request up to answering it, its node stays drained. So whoever loads the file
meanwhile, and whenever gpud is killed, no job holds a GPU whose count changes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gpud.core.context import Context
from gpud.core.steps import Blocker, Effect, InTurn, ResourcePlan, Step
from gpud.core.targets import Target
from gpud.host.errors import HostError
from gpud.kinds.gpu.slurm.controller import actions
from gpud.kinds.gpu.slurm.controller.probe import POLL, Observed, in_mid_change
from gpud.kinds.gpu.slurm.controller.records import Drained, PendingAnswer
from gpud.system.secrecy import file_edit
from gpud.system.slurm import reasons
from gpud.system.slurm.cluster import Loaded
from gpud.system.slurm.conf_lines import Line
from gpud.system.slurm.gres import RECONFIGURE_RESTARTS_DAEMONS
from gpud.system.slurm.installation import SLURMCTLD
from gpud.system.slurm.nodes_conf import gpus_by_node, node_lines, with_gpus
from gpud.system.slurm.spec import CONTROLLER
from gpud.system.targets import Removal, UnitStop
from gpud.system.wording import abridged
from gpud.system.writing import Replace, backup_path, digest

# After that, a count in place of a reason may as well have replaced a person's.
_VOUCHES_FOR = 900.0
# Requests come at any pace, so serving them must not count as repairs of one resource.
BASE = ResourcePlan(CONTROLLER, declared=False, poll=POLL)


def plan(found: Observed, context: Context) -> ResourcePlan:
    base = replace(BASE, record=found.record, warnings=found.warnings)
    pending = context.ledger.find(PendingAnswer, CONTROLLER)
    if found.error:
        return base.then(_without_controller(found, found.error, pending))
    if found.loaded is None:
        # Better now than at a switch that nobody watches.
        needs_start = found.installed < RECONFIGURE_RESTARTS_DAEMONS and found.runs_here
        if needs_start and (doubt := _edited_since_start(found)):
            warning = f"gpud could not set a node's Gres=: {doubt.reason}; {doubt.fix}"
            base = replace(base, warnings=(*base.warnings, warning))
        return replace(base, blockers=tuple(_refusals(found)))
    planner = _Planner(found, found.loaded, context)
    return base.then(planner.finish(pending) if pending else planner.begin())


def _refusals(found: Observed) -> Iterator[Blocker]:
    for name, node in found.nodes.items():
        if name not in found.requests and reasons.said(node, reasons.REFUSED):
            yield Blocker(f"Slurm refused the Gres= that {name} asks for", actions.TRY_AGAIN)


def _edited_since_start(found: Observed) -> Blocker | None:
    if found.record and found.record.nodes == found.files.nodes:
        return None
    return Blocker(
        "the node lines may have been edited since slurmctld started. Before Slurm 23.11 only a "
        "restart loads such edits, and that could kill jobs",
        "restart slurmctld yourself, once no node whose line has changed has a job",
    )


def _without_controller(
    found: Observed, error: HostError, change: PendingAnswer | None
) -> ResourcePlan:
    """One that someone has stopped is theirs to start."""
    files, old = found.files, found.old_text
    has_failed = found.unit is not None and found.unit.active == "failed"
    if change and old:
        is_new, is_old = (digest(files.text) == each for each in (change.after, change.before))
        if (has_failed and (is_new or is_old)) or (is_new and actions.cannot_parse(error)):
            step = _put_back(found, change, old, "Slurm refuses the new one", starts=has_failed)
            put_back = actions.PutBack(found.slurm, change, old, has_failed)
            effect = InTurn((put_back, actions.Refuse(found.slurm, change)))
            return ResourcePlan(CONTROLLER, (replace(step, effect=effect),))
    unknown = Blocker(error.reason, error.fix, failed=True, waiting=change is not None)
    return ResourcePlan(CONTROLLER, blockers=(unknown,))


def _step(action: str, summary: str, reason: str, effect: Effect, change: PendingAnswer) -> Step:
    # One run of the daemon may serve one lot of requests after another.
    subject = digest(repr((change.requests, change.before)))
    return Step(CONTROLLER, action, summary, reason, effect, disrupts=(), subject=subject)


def _put_back(
    found: Observed, change: PendingAnswer, old: str, why: str, *, starts: bool = False
) -> Step:
    files = found.files
    summary = f"put the old {files.path} back" + (", and start slurmctld" if starts else "")
    step = _step("put-back", summary, why, actions.PutBack(found.slurm, change, old), change)
    edits = (file_edit(files.path, files.text, old, files.secret),) if old != files.text else ()
    return replace(step, edits=edits, replan=True)


def _names(change: PendingAnswer) -> str:
    return abridged(name for name, _ in change.requests)


@dataclass(frozen=True)
class _Planner:
    found: Observed
    loaded: Loaded
    context: Context

    def begin(self) -> ResourcePlan:
        found, files = self.found, self.found.files
        lines, requests, blockers = files.lines, {}, [*_refusals(found)]
        for name, gpus in sorted(found.requests.items()):
            try:
                self._require_servable(name)
                lines, requests[name] = with_gpus(lines, name, gpus), gpus
            except HostError as error:
                blockers.append(
                    Blocker(f"{name} asks for Gres={gpus}, but {error.reason}", error.fix)
                )
        if not requests:
            return ResourcePlan(CONTROLLER, blockers=tuple(blockers))
        text = "".join(line.text for line in lines if line.path == files.path)
        change = PendingAnswer(
            resource=CONTROLLER,
            path=files.path,
            requests=tuple(requests.items()),
            before=digest(files.text),
            after=digest(text),
            rest=files.rest,
            drained=self._drained,
            time=found.now,
        )
        obstacle = self._unloaded_edits()
        if obstacle is None and text != files.text:
            obstacle = self._why_not_reload()
        if obstacle:
            reason = f"gpud cannot set the Gres= of {_names(change)}: {obstacle.reason}"
            return ResourcePlan(CONTROLLER, blockers=(replace(obstacle, reason=reason), *blockers))
        steps = [self._take(change)]
        if text != files.text:
            steps += self._write(change, text), self._reload(change, files.text)
        return ResourcePlan(CONTROLLER, (*steps, *self._answer(change, lines)), tuple(blockers))

    def finish(self, change: PendingAnswer) -> ResourcePlan:
        found, files, old = self.found, self.found.files, self.found.old_text
        blocker = self._unloaded_edits()
        # A refusal has answered these already, so the apply that tries again can begin at once.
        if old == files.text and all(self._is_retried(name) for name, _ in change.requests):
            return self.begin()
        if blocker is None or (self.loaded.is_on_disk and old == files.text):
            return ResourcePlan(CONTROLLER, tuple(self._answer(change, files.lines)))
        # With other edits beside gpud's, nothing tells whether gpud's was loaded.
        if old is None or (digest(files.text), files.rest) != (change.after, change.rest):
            reason = f"the drain of {_names(change)} stays: {blocker.reason}"
            return ResourcePlan(CONTROLLER, blockers=(replace(blocker, reason=reason),))
        renewed = change.model_copy(update={"drained": self._drained, "time": found.now})
        why = actions.why_not_now(renewed, found.nodes, found.now)
        if busy := [name for name, _ in change.requests if found.jobs.get(name)]:
            why = f"a job holds a GPU of {abridged(busy)}"
        if obstacle := self._why_not_reload():
            why = obstacle.reason
        if why:
            return ResourcePlan(CONTROLLER, (_put_back(found, change, old, why),))
        reload = replace(self._reload(renewed, old), schedules=(renewed,))
        return ResourcePlan(CONTROLLER, (reload, *self._answer(renewed, files.lines)))

    def _is_retried(self, name: str) -> bool:
        found = self.found
        return name in found.requests and bool(reasons.said(found.nodes[name], reasons.REFUSED))

    @property
    def _restarts(self) -> bool:
        return self.loaded.version < RECONFIGURE_RESTARTS_DAEMONS

    @property
    def _drained(self) -> tuple[Drained, ...]:
        ours = filter(reasons.is_drained_by_gpud, self.found.nodes.values())
        return tuple(Drained(node.name, node.reason, node.slurmd_started) for node in ours)

    def _require_servable(self, name: str) -> None:
        path = self.found.files.path
        if jobs := self.found.jobs[name]:
            raise HostError(f"that would kill {abridged(jobs)}", "wait for it to end")
        places = [line.path for line, _ in node_lines(self.found.files.lines) if name in line.nodes]
        if places != [path]:
            where = f"it is defined in {' and '.join(places)}" if places else "no line defines it"
            raise HostError(where, f"define it once, in {path}")

    def _unloaded_edits(self) -> Blocker | None:
        if self.loaded.is_on_disk:
            needs_start = self._restarts and self.found.runs_here
            return _edited_since_start(self.found) if needs_start else None
        return Blocker(
            f"{self.found.slurm.conf}, or a file that it includes, has edits that the controller "
            "has not loaded, and loading them could kill jobs",
            "take them back, or load them yourself once they can harm no job; `scontrol show "
            "config` then says HASH_VAL = Match",
        )

    def _why_not_reload(self) -> Blocker | None:
        found, running = self.found, self.loaded.version
        if changing := in_mid_change(found.nodes, found.now):
            reason = f"a reload must wait while the GPUs of {abridged(changing)} are changing"
            return Blocker(
                reason, "it follows by itself; if not, see `gpud status` there", waiting=True
            )
        if found.edited:
            return Blocker(
                f"someone has edited {abridged(found.edited)} since the controller loaded it, and "
                "a reload could then harm jobs or stop the controller",
                "run `scontrol reconfigure` yourself, once that can harm no job",
            )
        if found.installed[:2] != running[:2]:
            new, old = ("{}.{:02}".format(*each[:2]) for each in (found.installed, running))
            reason = f"Slurm {new} is installed and {old} runs, so a reload would change that too"
            return Blocker(reason, "finish the upgrade")
        if self._restarts and not found.runs_here:
            return Blocker(
                f"before Slurm 23.11 that takes a restart, and {SLURMCTLD} does not run here",
                "set `controller` in [slurm] to the node where systemd runs it",
            )
        if self._restarts and found.starts_empty:
            return Blocker(
                f"{SLURMCTLD} has the option -c, so a restart would kill every job",
                "take that option out",
            )
        return self._partitions_at_risk()

    def _partitions_at_risk(self) -> Blocker | None:
        """A reload takes partitions from the file again, and kills the jobs of one that is gone."""
        flags = "" if self._restarts else self.loaded.reconfig_flags
        if "keeppartinfo" in flags:
            return None
        in_file = _partition_states(self.found.files.lines)
        for name, state in self.found.partitions.items():
            if name not in in_file:
                return Blocker(
                    f"partition {name} is not in slurm.conf, so a reload would remove it and kill "
                    "its jobs",
                    "put it there and load that, or delete it once it is idle",
                )
            if state != in_file[name] and "keeppartstate" not in flags:
                return Blocker(
                    f"someone has set partition {name} {state}, and a reload would set it "
                    f"{in_file[name]}",
                    f"wait until it is {in_file[name]} again, or put State={state} in its line and "
                    "load that",
                )
        return None

    def _take(self, change: PendingAnswer) -> Step:
        asking = tuple((self.found.nodes[name], gpus) for name, gpus in change.requests)
        summary = f"keep {_names(change)} drained until the controller has the new Gres="
        effect = actions.TakeRequests(asking)
        step = _step("take-requests", summary, "no GPU job may start meanwhile", effect, change)
        return replace(step, schedules=(change,), remember=self.found.record)

    def _write(self, change: PendingAnswer, text: str) -> Step:
        files = self.found.files
        backup = backup_path(self.context, files.path)
        write = Replace(files.path, text, backup, follows_symlink=True)
        effect = InTurn((actions.RequireHarmless(self.found.slurm, change), write))
        why = abridged(f"{name} asks for Gres={gpus}" for name, gpus in change.requests)
        step = _step("write-nodes-conf", f"write {files.path}", why, effect, change)
        return replace(step, edits=(file_edit(files.path, files.text, text, files.secret),))

    def _reload(self, change: PendingAnswer, old: str) -> Step:
        summary = "restart slurmctld" if self._restarts else "reconfigure Slurm"
        # The history keeps a step's reason, and no warning.
        why = "; ".join(["it must load the new Gres=", *self.found.warnings])
        effect = actions.Reload(self.found.slurm, change, old, self._restarts)
        step = _step("reload-controller", summary, why, effect, change)
        # Jobs outlive it, and the consent to drain the node covers it.
        stop = UnitStop(SLURMCTLD, "restart", consent=None)
        targets: list[Target] = [stop] if self._restarts else []
        # So an apply serves no request that has come in since its plan was approved.
        if self.context.trigger == "apply":
            targets += [Removal(f"the present Gres= of {name}") for name, _ in change.requests]
        return replace(step, disrupts=tuple(targets))

    def _answer(self, change: PendingAnswer, lines: Sequence[Line]) -> Iterator[Step]:
        slurm, in_file = self.found.slurm, gpus_by_node(lines)
        granted = tuple(each for each in change.requests if in_file.get(each[0]) == each[1])
        if granted and self._restarts and change.before != change.after:
            told = "hand-out", "reconfigure Slurm, and restart slurmctld again"
            why = "slurmd must read the new Gres=, and the controller forget the old devices"
            step = _step(*told, why, actions.HandOut(slurm), change)
            yield replace(step, disrupts=(UnitStop(SLURMCTLD, "restart", consent=None),))
        reloaded = len(granted) == len(change.requests) and change.before != change.after
        vouches = reloaded and 0 <= self.found.now - change.time < _VOUCHES_FOR
        effect = actions.Answer(slurm, change, granted, vouches, not self._restarts)
        summary = f"hand {_names(change)} back to its gpud"
        step = _step("answer-nodes", summary, "that ends the drain", effect, change)
        yield replace(step, completes=(change.id,))


def _partition_states(lines: Sequence[Line]) -> Mapping[str, str]:
    states, default = {}, "UP"
    for line in lines:
        name, state = line.keys.get("partitionname"), line.keys.get("state", default).upper()
        if name and name.upper() == "DEFAULT":
            default = state
        elif name:
            states[name] = state
    return states
