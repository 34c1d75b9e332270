"""The properties, for [[sysctl]]."""

from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpud.core.context import Rollback
from gpud.host.errors import HostError
from gpud.sim import sysctl as kernel
from tests.properties import sysctl_cases as cases
from tests.properties.rolling_back import apply_as_shown
from tests.properties.sysctl_cases import ALL_CONSENTS, files, nodes
from tests.support.node import Crash, Node
from tests.sysctl.support import KEY, PATH, RIVALS, live, put_all, rebooted, sysctl

fewer = settings(max_examples=max(1, settings().max_examples // 3))


@fewer
@given(nodes(), files)
def test_converges_as_shown_and_stays(node, wanted):
    apply_as_shown(node, wanted.body, allow=ALL_CONSENTS)
    cases.assert_satisfied(node, wanted)
    assert len(set(node.changes())) == len(node.changes())
    node.forget_changes()
    node.apply(wanted.body, allow=ALL_CONSENTS)
    assert node.machine.journal == []
    assert rebooted(node).plan(wanted.body).converged


@fewer
@given(nodes(), files, st.data())
def test_honest_order_free_and_harmless_without_consent(node, wanted, data):
    wanted = replace(wanted, values={**wanted.values, cases.RISKY[0]: (2, "2")})
    before, was_strict = cases.snapshot(node), cases.is_strict(node)
    shuffled = "".join(data.draw(st.permutations(wanted.entries)))
    plans = [node.plan(body).resources for body in (wanted.body, shuffled)]
    assert (plans[0], cases.snapshot(node)) == (plans[1], before)
    node.apply(wanted.body)
    assert was_strict or not cases.is_strict(node)
    assert {each.split()[1] for each in node.changes("sysctl")} <= {*wanted.values}
    cases.assert_harmless(node)


def _struck(node, crash, moment, body, **options):
    (node.crash_after if crash else node.fail_change)(moment)
    with suppress(Crash, HostError):
        node.apply(body, **options)
    node.end_faults()


@fewer
@given(nodes(), files, st.booleans(), st.data())
def test_crash_safe_also_while_it_prunes(node, wanted, crash, data):
    calm, allow = node.twin(), [*ALL_CONSENTS, "prune"]
    calm.apply(wanted.body, allow=allow)
    moment = data.draw(st.integers(1, max(1, len(calm.machine.journal))))
    _struck(node, crash, moment, wanted.body, allow=allow)
    node.converge(wanted.body, allow=allow)
    assert cases.snapshot(node) == cases.snapshot(calm)


@fewer
@given(files, st.lists(files, min_size=1, max_size=2), st.integers(1, 40), st.booleans())
def test_a_rollback_leaves_nothing_of_later_files(first, later, moment, reboot):
    node = cases.equip(Node())
    node.converge(first.body, allow=ALL_CONSENTS)
    values, texts = cases.snapshot(node)
    for each in later:
        _struck(node, True, moment, each.body, allow=ALL_CONSENTS)
    if reboot:
        node.reboot()
    apply_as_shown(node, first.body, allow=ALL_CONSENTS, rollback=Rollback())
    now, texts_now = cases.snapshot(node)
    assert ({path: now[path] for path in values}, texts_now.keys()) == (values, texts.keys())
    assert now.get("sunrpc/tcp_max_slot_table_entries") != "128" or "sunrpc" in first.body
    cases.assert_satisfied(node, first)
    assert not node.plan(first.body).orphans


@pytest.mark.parametrize("values", [{"fs.pipe-max-size": 5000}, {"net.ipv4.tcp_rmem": "7 x"}])
def test_a_rollback_undoes_an_apply_that_was_killed_at_any_change(values):
    calm = Node()
    before = cases.snapshot(calm)
    calm.apply(sysctl(values))
    for moment in range(1, len(calm.machine.journal) + 1):
        node = Node()
        _struck(node, True, moment, sysctl(values))
        node.converge("", rollback=Rollback())
        assert cases.snapshot(node) == before


@fewer
@given(nodes(), st.sampled_from(["7 -1 9", "7 x", "many", "0"]), st.integers(1, 12))
def test_a_refused_value_reaches_no_boot(node, value, moment):
    before, body = cases.snapshot(node), sysctl({"net.ipv4.tcp_rmem": value})
    killed = node.twin()
    _struck(killed, True, moment, body)
    assert cases.snapshot(killed)[1] == before[1]
    [(_, why)] = node.apply(body).remaining.blocked
    # gpud itself refuses a word after a number, and the kernel the rest.
    assert why.failed == (value != "7 x")
    assert cases.snapshot(node) == before


@fewer
@given(st.lists(st.sampled_from([*RIVALS]), max_size=4))
def test_it_is_blocked_exactly_if_a_boot_would_lose_it(rivals):
    node = Node()
    for name in rivals:
        put_all(node, RIVALS[name][0])
    left = node.apply(sysctl({KEY: 1})).remaining
    kernel.boot(node.machine)
    assert left.converged == (live(node, PATH) == "1")
