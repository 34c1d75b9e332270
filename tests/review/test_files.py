"""Files that are closed to others, or have the longest of names, on a real disk."""

import pytest

from tests.review.test_rollback import other_file


def test_no_command_prints_the_text_of_a_file_in_a_closed_folder(desk):
    closed = desk.folder / "closed"
    closed.mkdir(mode=0o700)
    desk.file = closed / "token"
    desk.file.write_text("hunter1")
    desk.file.chmod(0o644)
    desk.apply("hunter2")
    desk.write("hunter3")
    plans = [desk.run("plan"), desk.run("plan", "--json")]
    assert all("not everyone may enter" in " ".join(each.split()) for each in plans)
    commands = ["diff"], ["apply", "--yes"], ["history", "--steps"], ["rollback", "--dry-run"]
    said = [desk.run(*words, *form) for words in commands for form in (["--json"], [])]
    assert [each for each in (*plans, *said) if "hunter" in each] == []
    assert "hunter" not in (desk.folder / "state/history.jsonl").read_text()


@pytest.mark.parametrize("name", ["n" * 252, "n" * 255, "é" * 127], ids=["252", "255", "é"])
def test_a_long_name_is_written_replaced_backed_up_and_rolled_back(desk, name):
    old, new = desk.folder / name, desk.folder / f"{name[:-1]}x"
    old.write_text("found")
    first = desk.apply("one")
    desk.apply("one", other_file(desk, old.name) + other_file(desk, new.name))
    desk.apply(
        "one", (other_file(desk, old.name) + other_file(desk, new.name)).replace('"x"', '"y"')
    )
    assert (old.read_text(), new.read_text()) == ("y", "y")
    backups = desk.folder / f"state/backups{desk.folder}"
    assert sorted(each.read_text() for each in backups.iterdir()) == ["found", "x", "x"]
    desk.run("rollback", first, "--yes")
    assert (old.read_text(), new.exists()) == ("found", False)
