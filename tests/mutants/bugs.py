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
        "any(isinstance(target, OnMount | SlurmJobs)",
        "any(isinstance(target, SlurmJobs)",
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
        "core/loop.py",
        "if approved and (unseen :=",
        "if False and (unseen :=",
        "test_mig.py::test_honest_even_if_the_node_changes_after_the_plan",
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
        "test_whole_node.py",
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
]
