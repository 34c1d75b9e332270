"""Apply A, apply B, roll back: the node equals a twin that only ever got A. For envs."""

from hypothesis import example, given, settings

from tests.conda import support
from tests.properties import conda_cases as cases
from tests.properties.conda_cases import PREFIXES, Env, Wanted, files
from tests.properties.rolling_back import there_and_back
from tests.support.node import Node

PLAIN, WITH_MORE = (Wanted({PREFIXES[0]: Env("3.10", more)}) for more in ((), ("six",)))


@settings(max_examples=max(1, settings.default.max_examples // 5))
@given(files, files, files)
@example(PLAIN, PLAIN, WITH_MORE)
def test_each_env_is_the_very_one_that_it_was(first, edit, later):
    node, earlier = cases.prepare(Node()), first.edited(edit)
    # An entry may be satisfied by what was built for the one before it.
    node.converge(first.body)
    twin, plan = there_and_back(node, earlier.body, earlier.edited(later).body)
    cases.assert_satisfied(node, earlier)
    for prefix in PREFIXES:
        rebuilt = (f"conda[{prefix}]", "build-env") in {step.id[:2] for step in plan.steps}
        if rebuilt:
            assert later.envs[prefix] is None
            assert any(
                prefix in name and "versions may differ" in what for name, what in plan.stays
            )
        else:
            assert support.current(node, prefix) == support.current(twin, prefix)
            assert cases.snapshot(node)[prefix] == cases.snapshot(twin)[prefix]
    node.converge(earlier.body, allow=["prune"])
    for prefix in PREFIXES:
        if not earlier.envs.get(prefix):
            assert node.host.stat(cases.store_of(prefix)) is None
