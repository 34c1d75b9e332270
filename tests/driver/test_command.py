"""A change of the driver, rehearsed with the real command."""

from tests.driver.support import NEW, NEWEST, driver

SIMULATE = "--simulate", "dgx-h200"
APPLY = "apply", "--yes", "--allow", "packages,reboot", *SIMULATE


def test_a_bad_release_is_remembered_until_it_is_cleared_and_then_one_command_upgrades(gpud):
    gpud.write(driver(NEWEST))
    gpud.run("sim", "spoil-driver", NEWEST, "gpus", *SIMULATE)
    failed = gpud.json(*APPLY, status=1)
    assert [step["action"] for step in failed["steps"]].count("reboot") == 2

    shown = gpud.run("driver", *SIMULATE, status=3).stdout
    assert f"the driver finds no GPU; {NEW} is back" in " ".join(shown.split())
    assert gpud.json(*APPLY, status=1)["steps"] == []

    gpud.run("sim", "spoil-driver", NEWEST, "none", *SIMULATE)
    assert "finds no GPU" in gpud.json("driver", "--clear", *SIMULATE)["cleared"]
    assert "verified in sync" in gpud.run(*APPLY).stdout
    after = gpud.json("driver", *SIMULATE)
    assert (after["loaded"], after["installed"], after["unproven"]) == (NEWEST, NEWEST, [])
    assert "cleared the failure" in gpud.run("history", *SIMULATE).stdout
