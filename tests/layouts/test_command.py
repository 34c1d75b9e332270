"""`gpud switch`, on a simulated node."""

import pytest

from gpud.cli.main import main
from tests.layouts.support import ENTRIES
from tests.review.conftest import Desk
from tests.support.node import HANDOVER

BODY = f'version = 1\n[layouts]\ndefault = "day"\n{ENTRIES}{HANDOVER}'


class SimulatedDesk(Desk):
    def run(self, *words, status=0):
        return super().run(*words, "--simulate", "dgx-station-a100", status=status)

    @property
    def profiles(self):
        return [each["profile"][:2] for each in self.json("show", "gpus")["gpus"][0]["instances"]]


@pytest.fixture
def desk(tmp_path, capsys, monkeypatch, unforked):
    desk = SimulatedDesk(tmp_path, capsys, monkeypatch)
    desk.config.write_text(BODY)
    desk.run("apply", "--yes")
    return desk


def test_a_switch_is_listed_kept_by_apply_and_told_in_the_history(desk):
    assert "* day    the default" in desk.run("switch")
    assert "switch to night, for 1h30m" in desk.run("switch", "Night", "--for", "90m", "--dry-run")
    assert desk.profiles == ["3g", "3g"]
    desk.run("switch", "night", "--yes", "--reason", "a big run")
    desk.run("apply", "--yes")
    assert desk.profiles == ["7g"]
    listed = desk.json("switch")
    assert (listed["layouts"], listed["layout"]["reason"]) == (["day", "night"], "a big run")
    assert "night, chosen by" in desk.run("status")
    assert "switched to night" in desk.run("history")
    desk.run("switch", "--auto", "--yes")
    assert desk.profiles == ["3g", "3g"]


def test_no_and_a_stale_yes_choose_nothing(desk):
    desk.answer(False)
    desk.run("switch", "night", status=3)
    desk.answer(True, lambda: desk.run("sim", "start-job", 0, 0))
    assert "the plan is stale" in desk.run("switch", "night", status=3)
    assert desk.json("switch")["layout"]["by"] == "default"


def test_a_saved_plan_is_stale_under_another_layout(desk):
    desk.run("plan", "--out", desk.folder / "plan")
    desk.run("switch", "night", "--yes")
    said = desk.run("apply", "--plan", desk.folder / "plan", status=3)
    assert "the layout is now night, not day" in said


def test_a_switch_brings_in_no_edit_and_takes_none_back(desk):
    desk.config.write_text(BODY.replace('["7g"]', '["4g"]').replace("night", "dusk"))
    assert "`gpud apply` brings it in" in desk.run("switch", "dusk", "--yes", status=2)
    desk.run("switch", "night", "--yes")
    assert desk.profiles == ["7g"]
    desk.answer(True, lambda: desk.run("apply", "--yes"))
    assert "the revision in force is now" in desk.run("switch", "day", status=3)


def test_bad_usage_names_the_cure(desk):
    for words, said in [
        ("nigth --yes", "did you mean night?"),
        ("night", "then add --yes"),
        ("night --auto", "give only one"),
        ("--auto --for 1h", "name the layout too"),
        ("night --for 2", "with its unit"),
    ]:
        assert said in desk.run("switch", *words.split(), status=2)


def test_a_switch_without_root_is_refused_and_chooses_nothing(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.delenv("GPUD_STATE_DIR", raising=False)
    assert main(["switch", "night", "--yes", "-c", str(tmp_path / "cluster.toml")]) == 1
    assert ("run gpud with sudo" in capsys.readouterr().err, [*tmp_path.iterdir()]) == (True, [])
