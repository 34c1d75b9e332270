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


BUGS = [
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
        "kinds/storage/mount/health.py",
        "isinstance(answer, BrokenMountError | DeadlineError)",
        "isinstance(answer, DeadlineError)",
        "test_storage.py",
    ),
    Bug(
        "a job's mount is unmounted",
        "kinds/storage/mount/release.py",
        "    if found.jobs:",
        "    if False:",
        "test_storage.py::test_harmless",
    ),
    Bug(
        "teardown is in the wrong order: a parent before its child",
        "kinds/storage/mount/release.py",
        "needs=tuple(need.token for need in requires),",
        "",
        "test_storage.py",
    ),
    Bug(
        "a LUN's line lacks _netdev",
        "kinds/storage/mount/site.py",
        '["_netdev"] * (self.source.remote or self.behind_network)',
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
        "system/cachefilesd/config_file.py",
        "reversed(_LEVELS) if rising else _LEVELS",
        "_LEVELS",
        "test_storage.py",
    ),
    Bug(
        "a restart is lost in a crash",
        "core/executor.py",
        "self.ledger.owing(step.owes).remembering",
        "self.ledger.remembering",
        "test_services.py::test_crash_safe",
    ),
    Bug(
        "a step that needs consent runs without it",
        "core/plan.py",
        "_lacks_consent(plan, allow) or hold(plan)",
        "hold(plan)",
        "test_services.py",
    ),
    Bug(
        "an apply harms what its approved plan did not show",
        "core/loop.py",
        "if step.harms and approved and not approved.harms.issuperset(step.harms):",
        "if False:",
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
        "kinds/gpu/mig/gpu_plan.py",
        "victims = self._victims()",
        "victims = {}",
        "test_mig.py",
    ),
    Bug(
        "unknown is read as absent: a silent Slurm controller means no jobs",
        "system/slurm/draining.py",
        "blocker = _without_controller(disruption, slurm)",
        "blocker = None",
        "test_work_life.py",
    ),
    Bug(
        "a job that holds a GPU is taken for one without",
        "system/slurm/jobs.py",
        "            if allocation.has_gpus\n",
        "            if len(allocation.positions) > 1\n",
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
        "kinds/data/conda/probe.py",
        "    return users\n",
        "    return {name: found for name, found in users.items() if name == current}\n",
        "test_conda.py::test_harmless_to_a_job_in_any_generation",
    ),
    Bug(
        "prune plans to remove an env that a job uses",
        "kinds/data/conda/removal.py",
        "for name in old if not site.users.get(name))",
        "for name in old)",
        "test_conda.py::test_harmless_to_a_job_in_any_generation",
    ),
    Bug(
        "the plan depends on the order of the file",
        "kinds/storage/mount/plan.py",
        "in sorted(observed.sites.items()):",
        "in observed.sites.items():",
        "test_storage.py::test_order_free",
    ),
    Bug(
        "a mount's health is asked where a dead server hangs gpud",
        "kinds/storage/mount/health.py",
        "answers = host.isolated_each(works, DEADLINE)",
        "answers = host.isolated_each(works, DEADLINE)\n    [*map(host.resolve, paths)]",
        "test_whole_node.py",
    ),
]
