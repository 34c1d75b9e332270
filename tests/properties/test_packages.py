"""The properties, for [[package]]."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpud.core.context import Rollback
from tests.properties import package_cases as cases
from tests.properties.harmless import printed
from tests.properties.package_cases import ALL_CONSENTS, files, nodes
from tests.properties.rolling_back import there_and_back
from tests.properties.whole_node import planted

fewer = settings(max_examples=max(1, settings().max_examples // 3))


def _runs(node):
    return {name: u.invocation for name, u in node.state.units.items() if u.active == "active"}


@fewer
@given(nodes(), files)
def test_converges_in_one_transaction_that_was_shown_and_stays(node, wanted):
    before, runs = cases.snapshot(node), _runs(node)
    plan = node.plan(wanted.body, allow=ALL_CONSENTS)
    assert (cases.snapshot(node), node.machine.journal) == (before, [])
    done = node.converge(wanted.body, allow=ALL_CONSENTS, approved=plan)
    cases.assert_satisfied(node, wanted)
    cases.assert_whole(node)
    assert [step.action for step in done].count("change-packages") <= 1
    assert all(
        change.split()[1] in printed(plan) for change in node.changes("install", "uninstall")
    )
    ended = {name for name, run in runs.items() if _runs(node).get(name) != run}
    assert ended <= {*map(str, plan.harms)}
    node.forget_changes()
    node.apply(wanted.body, allow=ALL_CONSENTS)
    assert node.machine.journal == []


@fewer
@given(nodes(), files, st.sampled_from([[], ["packages"], ["restart"]]), st.data())
def test_order_free_and_harmless_without_consent(node, wanted, allow, data):
    before, runs = cases.snapshot(node), _runs(node)
    shuffled = "".join(data.draw(st.permutations(wanted.entries)))
    plans = [node.plan(body, allow=ALL_CONSENTS) for body in (wanted.body, shuffled)]
    assert printed(plans[0]) == printed(plans[1])
    node.apply(wanted.body, allow=allow)
    assert "packages" in allow or (cases.snapshot(node), node.changes()) == (before, [])
    assert runs.items() <= _runs(node).items()


@fewer
@given(st.sampled_from(["apt", "dnf"]), files, st.sets(st.sampled_from(sorted(cases.OURS))))
@example("apt", cases.Wanted({"jq": ("any", False)}), {"jq"})
def test_whatever_a_refresh_brings_nothing_that_is_there_changes_unshown(manager, wanted, new):
    node = cases.plain(manager, "ntp", "libjq1=1.6")
    node.state.packaging.unlisted = sorted(new)
    before = dict(node.state.packages)
    shown = printed(node.apply(wanted.body, allow=ALL_CONSENTS).approved)
    changed = [name for name in before if node.state.packages.get(name) != before[name]]
    assert [name for name in changed if name not in shown] == []


def _struck(node, crash, moment, body, **options):
    with planted(node, "crash" if crash else "refusal", moment):
        node.apply(body, **options)


@fewer
@given(nodes(), files, st.booleans())
@example(cases.plain(), cases.Wanted({"htop": ("any", False), "jq": ("any", True)}), True)
def test_crash_safe_at_each_change_to_a_package_also_while_it_prunes(node, wanted, crash):
    calm, allow = node.twin(), [*ALL_CONSENTS, "prune"]
    calm.converge(wanted.body, allow=allow)
    for moment, change in enumerate(calm.machine.journal, 1):
        if change in calm.changes():
            struck = node.twin()
            _struck(struck, crash, moment, wanted.body, allow=allow)
            struck.converge(wanted.body, allow=allow)
            cases.assert_whole(struck)
            assert cases.snapshot(struck) == cases.snapshot(calm)


@fewer
@given(nodes(), files, files)
def test_a_rollback_leaves_only_what_it_said_would_stay(node, earlier, later):
    node.state.packaging.unlisted = []
    twin, plan = there_and_back(node, earlier.body, later.body, ALL_CONSENTS)
    cases.assert_satisfied(node, earlier)
    (then, held_then), (now, held_now) = cases.snapshot(twin), cases.snapshot(node)
    # What was an orphan then is nobody's to put back.
    spared = {name for name in cases.OURS if f"package[{name}]" in twin.plan(earlier.body).spared}
    spared |= {"libjq1"} if "jq" in spared else {"ntp"} if "chrony" in spared else set()
    said = " ".join(what for _, what in plan.stays)
    differing = {name for name in then if then[name] != now[name]} | (held_then ^ held_now)
    assert {name for name in differing - spared if name not in said} == set()


@fewer
@given(st.integers(1, 14), st.sampled_from(["apt", "dnf"]))
def test_a_rollback_removes_what_an_interrupted_apply_installed(moment, manager):
    node = cases.plain(manager)
    _struck(node, True, moment, cases.package("htop", "chrony", hold=True), allow=ALL_CONSENTS)
    node.converge("", allow=ALL_CONSENTS, rollback=Rollback())
    assert cases.snapshot(node) == cases.snapshot(cases.plain(manager))


@fewer
@given(files, st.sampled_from(["apt", "dnf"]))
def test_a_rollback_brings_back_what_a_transaction_displaced(later, manager):
    node = cases.plain(manager, "ntp", "jq=1.6")
    twin, _ = there_and_back(node, "", later.body, ALL_CONSENTS)
    assert cases.snapshot(node) == cases.snapshot(twin)
