"""The order of a rollout, for any mix of nodes."""

from hypothesis import given
from hypothesis import strategies as st

from gpud.fleet.answers import Answer, unreachable
from gpud.fleet.rollout import Rollout


def answer(*, steps=(), blocked=(), installed=False):
    blockers = [
        {"resource": name, "failed": name == "broken", "awaited": name == "draining"}
        for name in blocked
    ]
    left = [result for result in steps if result != "done"]
    ran = [{"resource": "file[/a]", "action": "write-file", "result": result} for result in steps]
    result = {"steps": ran, "blocked": blockers}
    return Answer({**result, "converged": not (left or blocked), "installed": installed})


PLANS = {
    "done": answer(installed=True),
    "done-but-busy": answer(blocked=["busy"], installed=True),
    "dead": unreachable("dead"),
    "old-file": answer(),
    "drifted": answer(steps=[None]),
    "busy": answer(steps=[None], blocked=["busy"]),
    "draining": answer(blocked=["draining", "busy"], installed=True),
}
FAILURES = {
    "dies": unreachable("dead"),
    "fails": answer(steps=["failed"], blocked=["broken"]),
    "is-interrupted": answer(steps=["done", "not-run"]),
    "meets-a-surprise": answer(blocked=["surprise"]),
    "stays-drained": answer(blocked=["draining"]),
}
NODES = st.tuples(st.sampled_from([*PLANS]), st.sampled_from([*["works"] * 15, *FAILURES]))


@given(st.lists(NODES, max_size=12), st.integers(1, 5))
def test_batches_follow_a_success_and_nothing_follows_a_failure(nodes, size):
    before = {f"n{number}": plan for number, (plan, _) in enumerate(nodes)}
    fate = {f"n{number}": fate for number, (_, fate) in enumerate(nodes)}
    batches = []

    def apply(names):
        batches.append(names)
        works = {name: answer(blocked=["busy"] * (before[name] == "busy")) for name in names}
        return {name: FAILURES.get(fate[name], works[name]) for name in names}

    Rollout({name: PLANS[plan] for name, plan in before.items()}).run(size, apply)

    due = {name for name in before if before[name] in ("old-file", "drifted", "busy", "draining")}
    reached = [name for batch in batches for name in batch]
    assert len(reached) == len({*reached} & due)
    for number, batch in enumerate(batches):
        earlier = [name for each in batches[:number] for name in each]
        assert all(fate[name] == "works" for name in earlier)
        proven = any(before[name] != "busy" for name in earlier)
        working = {name for name in due if before[name] in ("drifted", "busy")}
        if not proven or (working & {*batch} and not working & {*earlier}):
            assert len(batch) == 1
        elif working & {*earlier} or not working:
            assert len(batch) == min(size, len(due) - len(earlier))
    if all(fate[name] == "works" for name in reached):
        assert {*reached} == due
    if first := next((each for each in ("draining", "drifted") if each in before.values()), None):
        assert before[reached[0]] == first


def test_the_first_to_reboot_goes_alone_even_if_that_is_postponed_and_this_machine_last():
    reboot = [{"resource": "driver", "action": "reboot", "result": None}]
    waits = Answer({**PLANS["old-file"].result, "postponed": reboot})
    plans = {"login": PLANS["drifted"], **dict.fromkeys(["n1", "n2", "n3", "n4"], waits)}
    batches = []
    Rollout(plans, controller="n1").run(
        8, lambda names: batches.append(names) or dict.fromkeys(names, PLANS["done"])
    )
    assert batches == [["login"], ["n2"], ["n3", "n4"], ["n1"]]
