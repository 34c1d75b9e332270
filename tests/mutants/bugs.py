"""Realistic bugs, each with the property tests that must notice it."""

from typing import NamedTuple


class Bug(NamedTuple):
    name: str
    file: str
    """Under gpud/."""
    right: str
    wrong: str
    tests: str
    """Under tests/properties/."""


_HARMLESS = "test_harmless.py"
GUARDS = "fabric", "monitors", "units", "processes", "cdi", "containers", "jobs"
"""As the registry names them."""
DISRUPTIONS = [
    ("a unit's restart", "system/systemd/steps.py", "(stop, SystemdReload()) if undo else (stop,)"),
    ("a unit's start", "system/systemd/steps.py", "(UnitStart(unit.name),)"),
    ("a unit's stop", "system/systemd/steps.py", "(UnitStop(unit.name),)"),
    ("a transaction of packages", "system/packages/solving.py", "targets"),
    ("a reload of systemd", "system/systemd/steps.py", "(SystemdReload(),)"),
    ("an unmount", "kinds/storage/mount/steps.py", "(Unmount(state.path, for_good),)"),
    (
        "destroying a MIG instance",
        "kinds/gpu/mig/gpu_plan.py",
        "(MigInstance(self.card, whole, instance, only.id if only else None),)",
    ),
    (
        "a change of MIG mode",
        "kinds/gpu/mig/gpu_plan.py",
        "(GpuMode(card), GpuReset(card)) if resets else (GpuMode(card),)",
    ),
]
APPROVALS = [
    (
        "an approval does not cover the file in force",
        "review/proposal.py",
        '"the revision in force": self.in_force,',
        "",
    ),
    (
        "an approval does not cover the text that a step starts from",
        "core/facts.py",
        "(edit.subject, edit.before, edit.after)",
        "edit.subject",
    ),
    (
        "a file is not looked at again before its step",
        "core/executor.py",
        " and self.texts.are_as_planned(step)",
        "",
    ),
    (
        "an interrupted apply brings its file into force",
        "review/applying.py",
        "if self._should_stop() and not left.converged:",
        "if False:",
    ),
    (
        "the daemon finishes an interrupted apply",
        "daemon/source.py",
        "        if set_aside:\n",
        "        if False:\n",
    ),
    (
        "a plan does not show what the daemon will do",
        "review/proposal.py",
        "changes, _unattended(request, plan), delivery",
        "changes, (), delivery",
    ),
    (
        "a diff is cut after 3 lines",
        "core/edits.py",
        "return unified(self.subject, before, after) or None",
        'return "".join(unified(self.subject, before, after).splitlines(True)[:3]) or None',
    ),
]

BUGS = [
    *(
        Bug(f"the guard {name} is left out", "registry.py", f" {name}.GUARD,", "", _HARMLESS)
        for name in GUARDS
    ),
    *(
        Bug(f"{step} disrupts nothing", file, f"disrupts={targets},", "disrupts=(),", _HARMLESS)
        for step, file, targets in DISRUPTIONS
    ),
    Bug(
        "a stop is thought to end at a unit that is down",
        "system/consequences.py",
        'if stop.how != "restart":',
        "if False:",
        _HARMLESS,
    ),
    Bug(
        "mount options are compared as text",
        "kinds/storage/mount/options.py",
        'return found == wanted or found.startswith(f"{wanted}.")',
        "return found == wanted",
        "test_storage.py",
    ),
    Bug(
        "a mount of another export passes for the right one",
        "kinds/storage/mount/sources.py",
        "and split_export(live.source) == export",
        "",
        "test_storage.py",
    ),
    Bug(
        "a stale mount passes for a healthy one",
        "system/filesystems.py",
        "BrokenMountError | DeadlineError)",
        "DeadlineError)",
        "test_storage.py",
    ),
    Bug(
        "a job's mount is unmounted",
        "guards/slurm/guard.py",
        "any(isinstance(target, OnMount | SlurmJobs",
        "any(isinstance(target, SlurmJobs",
        "test_storage.py::test_harmless",
    ),
    Bug(
        "teardown is in the wrong order: a parent before its child",
        "kinds/storage/mount/steps.py",
        "needs=tuple(need.condition for need in requires),",
        "",
        "test_storage.py",
    ),
    Bug(
        "a LUN's line lacks _netdev",
        "kinds/storage/mount/state.py",
        '["_netdev"] if self.source.remote or self.behind_network else []',
        "[]",
        "test_storage.py",
    ),
    Bug(
        "rewriting fstab drops its comments",
        "system/fstab.py",
        "for row in rows if row is not None",
        'for row in rows if row is not None and row[:1] != "#"',
        "test_storage.py::test_harmless",
    ),
    Bug(
        "a login is not made automatic",
        "kinds/storage/iscsi/plan.py",
        "if record is None or record.automatic != entry.automatic:",
        "if False:",
        "test_storage.py",
    ),
    Bug(
        "cachefilesd's thresholds are written in the wrong order",
        "system/cachefilesd.py",
        "reversed(_LEVELS) if rising else _LEVELS",
        "_LEVELS",
        "test_storage.py",
    ),
    Bug(
        "a restart is lost in a crash",
        "core/executor.py",
        "step.remember), scheduled)",
        "step.remember), {})",
        "test_services.py::test_crash_safe",
    ),
    Bug(
        "a step that needs consent runs without it",
        "core/plan.py",
        "lacks_consent(plan, allow) or hold(plan)",
        "hold(plan)",
        "test_services.py",
    ),
    Bug(
        "an apply harms what its approved plan did not show",
        "core/binding.py",
        "if unseen := [harm",
        "if unseen := [] and [harm",
        "test_mig.py::test_honest_even_if_the_node_changes_after_the_plan",
    ),
    *(Bug(*bug, "test_approval.py") for bug in APPROVALS),
    Bug(
        "a rollback leaves a file's mode and owner",
        "kinds/os/file/orphans.py",
        'if original.type != "symlink":',
        "if False:",
        "test_rollback_services.py",
    ),
    Bug(
        "what gpud first found is noted anew at each apply",
        "system/originals.py",
        "notes.get(name) or Note(",
        "Note(",
        "test_rollback_services.py",
    ),
    Bug(
        "a rollback leaves sss in nsswitch.conf",
        "kinds/os/ldap/leaving.py",
        "replace(nss.then(leaving), stays",
        "replace(leaving, stays",
        "test_rollback_services.py",
    ),
    Bug(
        "a rollback does not mount again what gpud found mounted",
        "kinds/storage/mount/found.py",
        "if not found.mounted:",
        "if True:",
        "test_rollback_storage.py",
    ),
    Bug(
        "a rollback leaves a session that a later file began",
        "kinds/storage/iscsi/found.py",
        "if has_session and not found.session:",
        "if False:",
        "test_rollback_storage.py",
    ),
    Bug(
        "the MIG layout that gpud found is not noted",
        "kinds/gpu/mig/found.py",
        "return written_ahead(plan, GpuRecord(found=found))",
        "return plan",
        "test_rollback_mig.py",
    ),
    Bug(
        "a rollback keeps a later build that also satisfies the entry",
        "kinds/data/conda/plan.py",
        "self._unmet() or self._overtaken()",
        "self._unmet()",
        "test_rollback_conda.py",
    ),
    Bug(
        "MIG is rebuilt without regard for the instances that could stay",
        "kinds/gpu/mig/reshape.py",
        "        if instance is None:\n            return total\n",
        "        if instance is None or not card.users_of(instance):\n            return total\n",
        "test_mig.py::test_minimal",
    ),
    Bug(
        "the busy check is skipped",
        "guards/processes/gpus.py",
        "victims = _victims(found, plan)",
        "victims = {}",
        "test_mig.py",
    ),
    Bug(
        "unknown is read as absent: a silent Slurm controller means no jobs",
        "guards/slurm/guard.py",
        "blocker = _without_controller(disruption, slurm, context)",
        "blocker = None",
        "test_work_life.py",
    ),
    Bug(
        "a node goes back into service while the controller is setting its Gres=",
        "system/slurm/drain.py",
        "return reasons.said(self.node, reasons.SETTING) is not None",
        "return False",
        "test_gres_life.py",
    ),
    Bug(
        "a reason that the controller's reload has replaced is not given back",
        "kinds/gpu/slurm/controller/actions.py",
        "replaced = self.vouches and name in before and reasons.has_slurms_count(node)",
        "replaced = False",
        "test_gres_life.py",
    ),
    Bug(
        "an administrator's drain is taken for gpud's own",
        "system/slurm/drain.py",
        'return "DRAIN" in self.node.flags and (signed or reclaimed)',
        'return "DRAIN" in self.node.flags',
        "test_work_life.py",
    ),
    Bug(
        "prune looks for jobs only in the current generation of an env",
        "kinds/data/conda/generations.py",
        "    return users\n",
        "    return {name: found for name, found in users.items() if name == current}\n",
        "test_conda.py::test_harmless_to_a_job_in_any_generation",
    ),
    Bug(
        "prune plans to remove an env that a job uses",
        "kinds/data/conda/removal.py",
        "for name in old if not state.users.get(name)",
        "for name in old",
        "test_conda.py::test_harmless_to_a_job_in_any_generation",
    ),
    Bug(
        "the plan depends on the order of the file",
        "kinds/storage/mount/plan.py",
        "in sorted(states.items()):",
        "in states.items():",
        "test_storage.py::test_order_free",
    ),
    Bug(
        "a mount's health is asked where a dead server hangs gpud",
        "system/filesystems.py",
        "answers = host.isolated_each(works, ANSWER_DEADLINE)",
        "answers = host.isolated_each(works, ANSWER_DEADLINE)\n    [*map(host.resolve, paths)]",
        "test_storage.py",
    ),
    Bug(
        "the Kubernetes guard is removed",
        "registry.py",
        "kubernetes.GUARD,",
        "",
        "test_pods.py",
    ),
    Bug(
        "a pod that kubelet's list leaves out holds nothing",
        "guards/kubernetes/kubelet.py",
        "if uid in running and device not in listed_devices:",
        "if False:",
        "test_pods.py",
    ),
    Bug(
        "a pod's device that gpud cannot identify is on no GPU",
        "guards/kubernetes/guard.py",
        "parts = [GpuPart(card.number) for card in cards]",
        "parts = []",
        "test_pods.py",
    ),
    Bug(
        "a sysctl's file is written before the kernel has taken the value",
        "kinds/os/sysctl/plan.py",
        "[replace(step, remember=SysctlRecord(writing=True)), *own.steps]",
        "[*own.steps, replace(step, remember=SysctlRecord(writing=True))]",
        "test_sysctl.py",
    ),
    Bug(
        "a sysctl that the kernel rounds is set again and again",
        "kinds/os/sysctl/plan.py",
        " or (same_wish and now == record.kept)",
        "",
        "test_sysctl.py",
    ),
    Bug(
        "a package's sysctl.d file hides the one in /etc",
        "kinds/os/sysctl/boot.py",
        "-FOLDERS.index(",
        "FOLDERS.index(",
        "test_sysctl.py",
    ),
    Bug(
        "a risky sysctl disrupts nothing",
        "kinds/os/sysctl/plan.py",
        "(KernelSetting(key),)",
        "()",
        "test_sysctl.py",
    ),
    Bug(
        "a sysctl that was set just before a crash counts as someone else's",
        "kinds/os/sysctl/plan.py",
        "not record.writing and ",
        "",
        "test_sysctl.py",
    ),
    Bug(
        "the reboot does not wait for the proof",
        "kinds/gpu/driver/under_way.py",
        "        if found.unproven:\n            return f",
        "        if False:\n            return f",
        "test_driver.py",
    ),
    Bug(
        "a driver that finds no GPU passes its check",
        "kinds/gpu/driver/health.py",
        "    if broken:\n",
        "    if False:\n",
        "test_driver.py",
    ),
    Bug(
        "the way back reboots again and again",
        "kinds/gpu/driver/progress.py",
        "return change.rebooted_from == boot",
        "return True",
        "test_driver.py",
    ),
    Bug(
        "a reboot waits only for the jobs that have a GPU",
        "guards/slurm/guard.py",
        "self.slurm.for_whole_node()",
        "self.slurm",
        "test_driver.py",
    ),
    Bug(
        "work on a GPU does not block a reboot",
        "guards/processes/node.py",
        "if work := _on_gpus(host, context, target):",
        "if work := []:",
        "test_driver.py",
    ),
    Bug(
        "the old driver comes back without a GPU reset",
        "kinds/gpu/driver/under_way.py",
        "(change, *self._fabric_restart())",
        "(change,)",
        "test_driver.py",
    ),
    Bug(
        "a name does not pin its instance",
        "kinds/gpu/mig/reshape.py",
        "_COMPUTE + _NAME + work",
        "_COMPUTE + work",
        "test_mig_names.py",
    ),
    Bug(
        "a name is withdrawn only after its instance is destroyed",
        "kinds/gpu/mig/gpu_plan.py",
        "[*withdrawn, *steps, *given]",
        "[*steps, *withdrawn, *given]",
        "test_mig_names.py",
    ),
    Bug(
        "a name passes to an instance that another name's container has",
        "guards/containers/named.py",
        "return on_it and handover.name not in container.slices",
        "return False",
        "test_mig_names.py",
    ),
    Bug(
        "a window never closes",
        "daemon/windows.py",
        "return window_at(self._windows, self._host.now())[0]",
        "return True",
        "test_layouts.py",
    ),
    Bug(
        "a change that began in a window ends a process that came after it",
        "daemon/windows.py",
        "return [*ended, *(each.id",
        "return [*(each.id",
        "test_layouts.py",
    ),
    Bug(
        "a time that summer time skips comes an hour late",
        "config/calendars.py",
        "if datetime.fromtimestamp(seconds, self.zone).replace(tzinfo=None) == written:",
        "if True:",
        "test_layouts.py",
    ),
    Bug(
        "a choice by hand gives way to the schedule",
        "config/layout_choice.py",
        "return due_with(current_choice(store), cluster",
        "return due_with(None, cluster",
        "test_layouts.py",
    ),
    Bug(
        "what a power cut left of a transaction is not finished",
        "system/packages/solving.py",
        "finishing = self._finishing(request)",
        "finishing = ()",
        "test_packages.py",
    ),
    Bug(
        "a rollback leaves what was upgraded or removed along with a package",
        "system/packages/solving.py",
        "(*wanted, *self._going_back_too())",
        "(*wanted,)",
        "test_packages.py",
    ),
    Bug(
        "a refresh of the lists brings an upgrade that the plan did not show",
        "system/packages/risks.py",
        "if old and old != new",
        "if old and not new",
        "test_packages.py",
    ),
    Bug(
        "a package is noted only once its transaction has ended",
        "kinds/os/package/plan.py",
        "steps=(note, *own.steps)",
        "steps=(*own.steps, note)",
        "test_packages.py",
    ),
]
