"""The GPU monitors around a MIG change, and gpud's own units."""

import re
from contextlib import suppress
from pathlib import Path

import pytest

from gpud.daemon import units
from gpud.host.errors import HostError
from gpud.sim import dgx_os
from tests.support.node import A100, H200, Crash, Node, mig, only_blocker

DCGM, NVSM = "nvidia-dcgm.service", "nvsm.service"
SHIPPED = Path(__file__).parents[2] / "systemd"


def watched(model):
    node = Node(model, model)
    for name in (DCGM, NVSM):
        dgx_os.add_service(node.machine, name)
    return node


def all_running(node):
    return {node.state.units[name].active for name in (DCGM, NVSM)} == {"active"}


def test_an_ampere_mode_change_pauses_both_once_for_all_gpus_and_rounds():
    node = watched(A100)
    node.gpus[1].reset = "manual"
    node.converge(mig('["7g"]', '"all"'))
    assert node.changes("stop", "start") == [
        f"stop {DCGM}",
        f"stop {NVSM}",
        f"start {DCGM}",
        f"start {NVSM}",
    ]
    assert node.changes()[-1].startswith("start")


def test_a_reshape_pauses_only_dcgm_and_no_change_pauses_nothing():
    node = watched(H200)
    for _ in range(2):
        node.converge(mig('["7g"]'))
    assert node.changes("stop", "start") == [f"stop {DCGM}", f"start {DCGM}"]


def test_parts_of_a_monitor_come_back_with_it_and_no_other_service_is_taken_down():
    node = watched(A100)
    dgx_os.add_service(node.machine, "dcgm_exporter.service", requires=DCGM)
    node.converge(mig("{}"))
    assert node.state.units["dcgm_exporter.service"].active == "active"

    dgx_os.add_service(node.machine, "fans.service", requires=DCGM)
    node.forget_changes()
    assert "open in nv-hostengine" in only_blocker(node.apply(mig("{}", 1)).remaining).reason
    node.converge(mig('["7g"]'))
    assert node.changes("stop") == []


def test_they_come_back_after_a_failure():
    node = watched(H200)
    node.set_layout("7g.141gb@0")
    node.instance(0).pinned = True
    assert node.apply(mig("{}")).remaining.failed
    assert all_running(node)


@pytest.mark.parametrize("next_file", [mig('["7g"]'), ""], ids=["same", "withdrawn"])
def test_they_come_back_after_a_crash_at_any_point(next_file):
    for moment in range(1, 30):
        node = watched(A100)
        node.crash_after(moment)
        with suppress(Crash):
            node.apply(mig('["7g"]'))
        node.end_faults()
        node.converge(next_file, only=["mig"])
        assert all_running(node), moment


def test_at_boot_no_start_is_waited_for():
    node = watched(H200)
    node.converge(mig('["7g"]'))
    node.reboot()
    node.forget_changes()
    assert node.restore().remaining.converged
    assert node.changes("start") == [f"start {DCGM} --no-block"]


def test_an_enabled_mig_manager_blocks_mig_even_while_it_is_in_sync():
    node = Node()
    node.converge(mig('["7g"]'))
    dgx_os.add_service(node.machine, "nvidia-mig-manager.service")
    for body in (mig('["7g"]'), mig('["3g"]')):
        assert "would undo gpud" in only_blocker(node.apply(body).remaining).reason
    assert node.layout() == "7g.141gb@0"


def test_the_boot_unit_comes_before_every_consumer_and_has_deadlines():
    text = (SHIPPED / "gpud-restore.service").read_text()
    before = " ".join(re.findall(r"(?m)^Before=(.*)", text)).split()
    consumers = "docker", "containerd", "kubelet", "slurmd", "nvidia-dcgm", "nvsm", "dcgm-exporter"
    assert {f"{name}.service" for name in consumers} <= set(before)
    assert re.search(r"(?m)^TimeoutStartSec=\d", text)
    assert not re.search(r"(?m)^(Requires|RequiredBy|BindsTo)=", text)


def test_the_daemon_has_no_mount_namespace_of_its_own():
    text = (SHIPPED / "gpud-reconcile.service").read_text()
    assert not re.search(
        r"(?m)^(Private|Protect|Bind|\w+Paths|TemporaryFileSystem|MountFlags)", text
    )


def test_install_is_idempotent_quotes_its_paths_and_spares_foreign_files():
    node = Node()
    command = ["/srv/my venv/bin/gpud", "--config", "/etc/50%/$x.toml"]
    assert len(units.install(node.host, command, start=True)) == 5
    assert units.install(node.host, command, start=True) == []
    path = "/etc/systemd/system/gpud-reconcile.service"
    assert (
        'ExecStart="/srv/my venv/bin/gpud" --config "/etc/50%%/$$x.toml" daemon'
        in node.machine.text(path)
    )
    assert len(units.uninstall(node.host)) == 2

    node.machine.put_file(path, "[Service]\nExecStart=/bin/theirs\n")
    node.forget_changes()
    with pytest.raises(HostError, match="not written by gpud"):
        units.install(node.host, command, start=True)
    assert node.changes() == []
