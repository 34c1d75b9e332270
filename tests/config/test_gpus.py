import copy
import pickle

import pytest

from gpud.config.problems import ConfigError
from gpud.system.gpu.selection import parse_gpus
from tests.support.node import H200, Node, actions, mig, parse

PCI = [f"0000:{bus}0:00.0" for bus in range(6)]
UUID = "GPU-00000000-0000-0000-0000-000000000000"


@pytest.mark.parametrize(
    ("written", "taken"),
    [
        ("all!3", "01245"),
        (" ALL ! 1-2 ! 5 ", "034"),
        ("0-3!2,5", "0135"),
        ("all!0-3,2", "245"),
        ("all!3,3", "012345"),
        ("all!20:00.0", "01345"),
        ("0-3!20:00.0", "013"),
        ("10:00.0,20:00.0!2", "1"),
        (["0-2!1", 4], "024"),
        (["0-2!10:00.0", 1], "012"),
        ("all,all", "012345"),
    ],
)
def test_a_difference_is_read_from_left_to_right(written, taken):
    parsed = parse_gpus(written)
    for each in (parsed, copy.deepcopy(parsed), pickle.loads(pickle.dumps(parsed))):
        assert "".join(str(n) for n, pci in enumerate(PCI) if each.takes([str(n), pci])) == taken


@pytest.mark.parametrize(
    ("written", "cure"),
    [
        ("all!3,5", 'write "!5"'),
        ("0-7!3,5", 'write "!5"'),
        ("0-7!10:00.0,20:00.0", 'write "!20:00.0"'),
        (["all!3", "all!5"], 'like "all!3!5"'),
        (["all!3", 5], 'like "all!3!5"'),
        ("all,3", "cannot be listed"),
        (["all", 3], "cannot be listed"),
        *((each, "names no GPU") for each in ("!3", "all!", "all!!3", "3!3", "0-3!all", "all!x")),
    ],
)
def test_what_cannot_mean_what_it_seems_to_is_refused(written, cure):
    with pytest.raises(ValueError, match=cure):
        parse_gpus(written)


def test_a_difference_makes_another_entry():
    [whole], [less] = (parse(mig("{}", gpus)).entries_for("n") for gpus in ('"all"', '"all!3"'))
    assert whole != less
    assert less.model_dump(mode="json", include={"gpus"}) == {"gpus": ["all!3"]}


def test_subtracting_nothing_warns():
    [warning] = parse(mig("{}", '"0-3!5"')).warnings
    assert warning.message == '[[mig]] gpus: "!5" leaves out no GPU; check it'


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        ("all!3", "3", None),
        ("all!2-3", "0-3!0-1", None),
        (f"all!{UUID}", UUID, None),
        (f"all!{UUID}", "3", None),
        ("all!3", "3-4", "GPU 4"),
        ("all!3", "all!5", "all GPUs but 3, 5"),
        ("all!3", "all", "all GPUs but 3"),
    ],
)
def test_entries_conflict_only_over_what_is_left(first, second, shared):
    for one, other in ((first, second), (second, first)):
        body = mig("{}", f'"{one}"') + mig("{}", f'"{other}"')
        if shared is None:
            assert parse(body).entry_count == 2
        else:
            with pytest.raises(ConfigError, match=f"both claim {shared} on"):
                parse(body)


@pytest.mark.parametrize("by", ["index", "uuid"])
def test_the_gpu_that_is_left_out_is_left_alone(by):
    node = Node(H200, H200, H200)
    node.converge(mig('["7g"]', f'"all!{1 if by == "index" else node.gpus[1].uuid}"'))
    assert [gpu.mig for gpu in node.gpus] == [True, False, True]


@pytest.mark.parametrize(("spared", "warns"), [("1", False), ("9", True), ("0000:99:00.0", True)])
def test_sparing_a_gpu_that_the_node_lacks_warns(spared, warns):
    plan = Node(H200, H200).plan(mig('["7g"]', f'"all!{spared}"'))
    assert any(f'"!{spared}" leaves out no GPU' in each for each in plan.warnings) == warns


def test_the_node_finds_an_overlap_that_the_file_cannot_show():
    node = Node(H200, H200)
    plan = node.plan(mig('["7g"]', f'"all!{node.gpus[1].uuid}"') + mig("{}", 0))
    assert ["both claim this GPU" in why.reason for _, why in plan.blocked] == [True]


def test_ignoring_all_but_one_still_manages_that_one():
    node = Node(H200, H200)
    ignore = '[[gpu]]\ngpus = "all!1!7"\nignore = "lent"\n'
    node.converge(mig('["7g"]', '"all"') + ignore)
    assert [gpu.mig for gpu in node.gpus] == [False, True]
    assert [name for name, _ in node.plan(mig("{}", "[6, 7]") + ignore).blocked] == ["mig[7]"]


def test_the_daemon_spares_that_gpu_when_its_index_moves():
    node = Node(H200, H200, H200)
    body = mig('["7g"]', '"all!1"')
    node.converge(body)
    del node.gpus[0]
    node.forget_changes()
    assert node.apply(body, trigger="daemon").remaining.blocked
    assert (node.changes(), node.gpus[0].mig) == ([], False)
    assert actions(node.plan(body).steps)[0] == "pin-index"
