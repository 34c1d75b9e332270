"""Whatever a release has offered to scripts is still there. Never change a folder here: add one."""

from pathlib import Path

import pytest

from .offers import offers

FOLDERS = sorted(Path(__file__).parent.glob("released-*"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_no_command_flag_variable_exit_status_metric_unit_or_json_key_is_gone(folder, tmp_path):
    today = offers(folder, tmp_path)
    gone = {}
    for line in (folder / "offers.txt").read_text().splitlines():
        subject, _, words = line.partition(": ")
        if lost := set(words.split()) - today.get(subject, set()):
            gone[subject] = sorted(lost)
    assert gone == {}
