"""The properties, for [ldap]."""

import copy
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from gpud.core import summary
from gpud.host.errors import HostError
from tests.properties import ldap_cases as cases
from tests.properties.ldap_cases import ALL_CONSENTS, files, nodes
from tests.support.node import Crash


@given(nodes(), files)
def test_converges_and_stays(node, wanted):
    node.converge(wanted.body, allow=ALL_CONSENTS)
    cases.assert_satisfied(node, wanted)
    assert len(set(node.changes())) == len(node.changes())
    node.forget_changes()
    node.apply(wanted.body, allow=ALL_CONSENTS)
    assert node.machine.journal == []


@given(nodes(), files, st.data())
def test_honest_order_free_and_harmless_without_consent(node, wanted, data):
    before = copy.deepcopy(node.state.files)
    shuffled = "".join(data.draw(st.permutations(wanted.entries)))
    plans = [summary.of_plan(node.plan(body)) for body in (wanted.body, shuffled)]
    assert (plans[0], node.state.files) == (plans[1], before)
    node.machine.after_change = lambda what: cases.assert_harmless(node)
    node.apply(wanted.body)
    assert not node.changes("stop", "restart")


@given(nodes(), files, st.booleans(), st.data())
def test_crash_safe(node, wanted, crash, data):
    calm = node.twin()
    calm.apply(wanted.body, allow=ALL_CONSENTS)
    moment = data.draw(st.integers(1, max(1, len(calm.machine.journal))))
    (node.crash_after if crash else node.fail_change)(moment)
    with suppress(Crash, HostError):
        node.apply(wanted.body, allow=ALL_CONSENTS)
    node.end_faults()
    cases.assert_harmless(node)
    node.converge(wanted.body, allow=ALL_CONSENTS)
    assert (cases.snapshot(node), node.store.load_ledger().pending) == (cases.snapshot(calm), {})
    assert node.changes("restart") == calm.changes("restart")
