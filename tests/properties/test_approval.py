"""The state machine of approvals, briefly, and each of its troubles once. `make soak` runs more."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.properties import service_cases
from tests.properties.approval import Approval
from tests.properties.whole_node import CONSENTS, KINDS

TestApproval = Approval.TestCase
TestApproval.settings = settings(
    stateful_step_count=10, max_examples=max(1, settings.default.max_examples // 12)
)

_once = settings(max_examples=max(1, settings.default.max_examples // 100))
_racks = st.fixed_dictionaries(
    {
        "node": service_cases.nodes(),
        "wanted": st.fixed_dictionaries({name: cases.files for name, cases in KINDS.items()}),
    }
)
_CALM = {"policy": {"changes": "auto", "allow": []}, "allow": {*CONSENTS}, "before": "nothing"}


def started(rack, in_slurm=False):
    machine = Approval()
    machine.rack(**rack, in_slurm=in_slurm)
    return machine


def want_in_files(machine, content):
    defaults = dict.fromkeys(service_cases.UNITS, content)
    machine.wanted["services"] = replace(machine.wanted["services"], defaults=defaults)


@pytest.mark.parametrize(
    "trouble",
    [
        *({"before": event} for event in ("hand edit", "colleague", "daemon")),
        *(
            {"mishap": event, "moment": moment}
            for event in ("hand edit", "Ctrl-C", "kill -9")
            for moment in (1, 3)
        ),
    ],
    ids=str,
)
@_once
@given(_racks)
def test_an_edit_of_two_files(trouble, rack):
    machine = started(rack)
    want_in_files(machine, "X=3")
    machine.apply_amid(**_CALM)
    want_in_files(machine, "X=4")
    machine.apply_amid(**_CALM | trouble)


@_once
@given(_racks)
def test_a_plan_with_no_step_and_a_colleague_who_is_quicker(rack):
    started(rack).apply_amid(**_CALM | {"before": "colleague"})


@pytest.mark.parametrize(
    ("in_slurm", "trouble"),
    [
        (False, {"allow": set(), "policy": {"changes": "on-apply", "allow": ["kill"]}}),
        *((True, {"meanwhile": [event]}) for event in ("daemon", "colleague", "Ctrl-C", "kill -9")),
    ],
    ids=str,
)
@_once
@given(_racks)
def test_taking_an_instance_from_its_user(in_slurm, trouble, rack):
    started(rack, in_slurm).take_an_instance_from_its_user(**_CALM | trouble)
