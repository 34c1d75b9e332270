"""Stamps are stored for years. Never change a file in stamps/: add one for each new format."""

import json
from pathlib import Path

import pytest

from gpud.host.local import LocalHost
from gpud.kinds.data.conda import stamp
from tests.conda import artefacts
from tests.conda.support import PREFIX, WHEEL, current, entry, pip_install, put_wheel
from tests.support.node import only_blocker

STORED = sorted(Path(__file__).with_name("stamps").glob("format-*.json"))
BODY = entry(
    python="3.10",
    channels=["https://mirror.example/conda-forge"],
    packages=["six"],
    wheels=[WHEEL],
    pip=["tqdm"],
    modules=["compiler/dtk/23.10"],
    verify="import torch",
)


def restamp(node, text):
    put_wheel(node)
    node.converge(BODY)
    node.machine.put_file(f"{current(node)}/{stamp.NAME}", text)
    node.host.remove("/var/lib/gpud-reconcile/ledger.json")


def test_there_is_a_stored_stamp_of_the_present_format():
    assert stamp.FORMAT in [json.loads(path.read_text())["format"] for path in STORED]


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_an_env_from_an_earlier_release_is_neither_built_nor_verified_again(node, path):
    restamp(node, path.read_text())
    assert node.converge(BODY) == []
    pip_install(node, "six", "1.17.0")
    assert node.plan(BODY).steps[0].reason == "conda's six 1.17.0 was reinstalled by pip"


def test_the_fingerprint_that_stamps_hold_of_a_wheel_does_not_change(tmp_path):
    found = LocalHost().envs.read_wheel(str(artefacts.wheel(tmp_path, artefacts.TORCH)))
    assert found.fingerprint[:16] == "ae6bd1de41cf318a"


def test_a_newer_format_is_refused_and_nothing_is_removed(node):
    restamp(node, '{"format": 2}')
    why = only_blocker(node.apply(entry(state="absent")).remaining)
    assert why.fix == "upgrade gpud"
    assert node.host.stat(f"{PREFIX}/bin/python")
