"""Whatever a release has offered to scripts is still there. Never change a folder here: add one."""

from pathlib import Path

from .offers import offers


def test_no_command_flag_variable_exit_status_metric_unit_or_json_key_is_gone(tmp_path_factory):
    folders = sorted(Path(__file__).parent.glob("released-*"))
    assert folders
    by_file, gone = {}, {}
    for folder in folders:
        file = (folder / "cluster.toml").read_text()
        if file not in by_file:
            by_file[file] = offers(folder, tmp_path_factory.mktemp("offers"))
        for line in (folder / "offers.txt").read_text().splitlines():
            subject, _, words = line.partition(": ")
            if lost := set(words.split()) - by_file[file].get(subject, set()):
                gone[folder.name, subject] = sorted(lost)
    assert gone == {}
