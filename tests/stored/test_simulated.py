"""A simulated node that an earlier release saved opens whole, with the hardware that it had."""

import shutil
from pathlib import Path

STORED = Path(__file__).parent / "simulated-b200"
SIMULATE = "--simulate", "dgx-b200", "--node", "dgx01"


def test_it_keeps_its_addresses_its_instances_and_its_job(gpud):
    shutil.copytree(STORED, gpud.state / "simulated/dgx-b200")
    shutil.copy(STORED / "cluster.toml", gpud.config)
    plan = gpud.json("plan", "--check", *SIMULATE)
    assert plan["in_sync"] == ["mig[0]", "mig[1]"]
    first, second, *_ = gpud.json("show", "gpus", *SIMULATE)["gpus"]
    assert (first["pci"], second["pci"]) == ("0000:1b:00.0", "0000:43:00.0")
    assert [len(instance["devices"]) for instance in first["instances"]] == [3]
    assert [bool(each["devices"][0]["users"]) for each in second["instances"]] == [0, 0, 1]


def test_its_fabric_manager_still_starts_and_it_gains_no_service(gpud):
    shutil.copytree(STORED, gpud.state / "simulated/dgx-b200")
    gpud.config.write_text(f"{(STORED / 'cluster.toml').read_text()}\n[[fabricmanager]]\n")
    gpud.run("sim", "reboot", *SIMULATE)
    plan = gpud.json("plan", *SIMULATE)
    assert "fabricmanager" in plan["in_sync"]
    assert {step["resource"] for step in plan["steps"]} == {"mig[0]", "mig[1]", "mig"}
