"""The properties, for logins, mounts and the cache."""

import copy
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from gpud.core import summary
from gpud.host.errors import HostError
from gpud.sim import dgx_os
from tests.properties import storage_cases as cases
from tests.properties.storage_cases import ABSENT, CONSENTS, files
from tests.support.node import Crash, Node

consents = st.lists(st.sampled_from(CONSENTS), unique=True)
# Those about harm, crashes and approvals keep the full number, and so does test_minimal: with half,
# it misses a planted bug.
fewer = settings(max_examples=max(1, settings().max_examples // 2))


def set_up(wanted):
    node = Node()
    dgx_os.add_storage(node.machine)
    cases.equip(node)
    node.converge(wanted.body, allow=CONSENTS)
    return node


@st.composite
def situations(draw):
    """A node that an earlier file has set up and that has drifted since, and the edited file."""
    earlier = draw(files)
    node = set_up(earlier)
    for drift in draw(st.lists(cases.drifts, max_size=3)):
        drift(node)
    node.forget_changes()
    return node, earlier.edited(draw(files))


@given(situations())
def test_converges_and_stays_so_across_a_reboot(situation):
    node, wanted = situation
    node.converge(wanted.body, allow=CONSENTS)
    cases.assert_satisfied(node, wanted)
    node.reboot()
    cases.assert_satisfied(node, wanted)
    assert node.plan(wanted.body).converged


@settings(max_examples=max(1, settings.default.max_examples // 4))
@given(files)
def test_dead_servers_hang_no_plan_and_what_waited_for_them_follows(wanted):
    node = set_up(wanted)
    node.state.storage.down[:] = *cases.SHARES.values(), *cases.PORTALS
    node.apply(wanted.body)
    node.state.storage.down.clear()
    node.converge(wanted.body, allow=CONSENTS)
    cases.assert_satisfied(node, wanted)


@fewer
@given(files)
def test_a_stale_mount_is_mounted_anew_with_no_consent(wanted):
    node = set_up(wanted)
    cases.go_stale(node)
    node.converge(wanted.body)
    cases.assert_satisfied(node, wanted)


@fewer
@given(situations(), consents)
def test_stays_and_repeats_no_change(situation, allow):
    node, wanted = situation
    node.apply(wanted.body, allow=allow)
    once = node.changes("mount", "unmount", "remount", "login", "logout", "start", "restart")
    assert len({*once}) == len(once)
    node.forget_changes()
    node.apply(wanted.body, allow=allow)
    assert node.machine.journal == []


@given(situations())
def test_minimal(situation):
    node, wanted = situation
    before = copy.deepcopy(node.state.storage)
    node.converge(wanted.body, allow=CONSENTS)
    for old in before.mounts:
        new = cases.mount_at(node, old.path)
        if new and new.id != old.id and not old.stale:
            was, now = before.superblocks[old.device], node.state.storage.superblocks[new.device]
            assert (old.volume, was[1:]) != (new.volume, now[1:])


@given(situations(), consents, st.booleans())
def test_harmless(situation, allow, in_a_job):
    node, wanted = situation
    reader, before = cases.open_a_file(node), copy.deepcopy(cases.mount_at(node, "/data"))
    node.machine.spawn("slurmstepd").slurm_job = in_a_job
    node.apply(wanted.body, allow=allow)
    cases.assert_foreign_things_stay(node)
    assert not (in_a_job and node.changes("unmount"))
    if reader and (in_a_job or "kill" not in allow):
        after = cases.mount_at(node, "/data")
        assert (reader in node.state.processes, after.id) == (True, before.id)
        assert "ro" in before.flags or "ro" not in after.flags
    lun = cases.mount_at(node, "/scratch")
    assert not (lun and lun.stale)
    if "restart" not in allow and wanted.lun != ABSENT:
        assert "unmount /scratch" not in node.changes()


@given(situations(), st.booleans(), st.data())
def test_crash_safe(situation, crash, data):
    node, wanted = situation
    calm = node.twin()
    calm.converge(wanted.body, allow=CONSENTS)
    moment = data.draw(st.integers(1, max(1, len(calm.machine.journal))))
    (node.crash_after if crash else node.fail_change)(moment)
    with suppress(Crash, HostError):
        node.apply(wanted.body, allow=CONSENTS)
    node.end_faults()
    node.converge(wanted.body, allow=CONSENTS)
    cases.assert_satisfied(node, wanted)
    assert cases.snapshot(node) == cases.snapshot(calm)
    assert node.store.load_ledger().pending == {}
    if crash:
        harms = "unmount", "logout", "kill", "restart"
        assert sorted(node.changes(*harms)) == sorted(calm.changes(*harms))


@given(situations(), st.lists(cases.drifts, max_size=1))
def test_honest_even_if_the_node_changes_after_the_plan(situation, drifts):
    node, wanted = situation
    before = copy.deepcopy(node.state)
    plan = node.plan(wanted.body, allow=CONSENTS)
    assert (node.state.files, node.state.storage, node.machine.journal) == (
        before.files,
        before.storage,
        [],
    )
    for drift in drifts:
        drift(node)
    node.apply(wanted.body, approved=plan, allow=CONSENTS)
    shown = {(step.resource, step.action) for step in plan.steps}
    for change in node.changes("unmount"):
        assert (f"mount[{change.split()[1]}]", "unmount") in shown
    assert not node.changes("logout") or ("iscsi[nas]", "logout") in shown
    assert not node.changes("kill") or ("mount[/data]", "kill-process") in shown


@fewer
@given(situations(), consents, st.data())
def test_order_free(situation, allow, data):
    node, wanted = situation
    shuffled = "".join(data.draw(st.permutations(wanted.entries)))
    plans = [summary.of_plan(node.plan(body, allow=allow)) for body in (wanted.body, shuffled)]
    assert plans[0] == plans[1]
