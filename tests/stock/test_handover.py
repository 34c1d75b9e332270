"""Taking MIG over from nvidia-mig-manager, which DGX OS ships enabled."""

import pytest

from gpud.sim import dgx_os
from gpud.sim.units import MIG_MANAGER
from tests.adopt.shell import body, gpud, tables
from tests.support.node import A100, H200, HANDOVER, Node, mig, only_blocker


def managed(*models):
    node = Node(*models)
    dgx_os.add_mig_manager(node.machine)
    return node


def test_left_enabled_it_undoes_mig_at_the_next_boot():
    node = managed(A100)
    node.set_layout("7g.40gb@0")
    node.reboot()
    assert not node.gpus[0].mig


def test_the_export_hands_over_in_one_apply_that_leaves_the_gpus_and_their_work_alone():
    node = managed(A100)
    node.set_layout("7g.40gb@0")
    job = node.run_job(0)
    printed = gpud(node, "export")
    assert tables(printed.out, "mig")[0]["instances"] == {"7g.40gb": 1}
    assert "would undo [[mig]] at every boot" in printed.out
    assert printed.err == ""

    assert node.plan(body(printed.out)).blocked == ()
    node.converge(body(printed.out))
    assert node.changes() == [f"disable {MIG_MANAGER}"]
    assert job in node.state.processes
    assert not tables(gpud(node, "export").out, "unit")

    node.reboot()
    assert node.restore().remaining.converged
    assert node.layout() == "7g.40gb@0"


def test_one_apply_hands_over_before_it_changes_some_gpus_and_keeps_the_others():
    node = managed(H200, H200)
    file = mig('["7g"]') + mig(None, 1) + HANDOVER
    assert node.plan(file).blocked == ()
    node.converge(file)
    assert node.changes()[0] == f"disable {MIG_MANAGER}"
    assert node.layout() == "7g.141gb@0"


@pytest.mark.parametrize("wanted", ['["7g"]', None])
def test_a_run_that_leaves_the_unit_out_hands_nothing_over(wanted):
    node = managed(H200)
    left = node.apply(mig(wanted) + HANDOVER, only=["mig"]).remaining
    assert "would undo gpud" in only_blocker(left).reason
    assert node.changes() == []


def test_where_no_gpu_can_be_exported_the_other_manager_stays():
    node = managed(A100)
    node.gpus[0].pending_mig = True
    printed = gpud(node, "export").out
    assert (tables(printed, "mig"), tables(printed, "unit")) == ([], [])


def test_a_file_that_keeps_it_enabled_is_not_overruled(tmp_path):
    node, file = managed(H200), tmp_path / "cluster.toml"
    file.write_text(f"version = 1\n{HANDOVER.replace('false', 'true')}")
    assert "mig[0] is left out" in gpud(node, "export", "--into", file).err
    assert "enabled = false" not in file.read_text()


def test_a_file_that_has_only_the_layouts_gets_the_handover(tmp_path):
    node, file = managed(H200), tmp_path / "cluster.toml"
    file.write_text(f"version = 1\n{mig(None)}")
    gpud(node, "export", "--into", file)
    node.converge(body(file.read_text()))


def test_it_is_never_started():
    node = managed(H200)
    node.set_layout("7g.141gb@0")
    file = f'[[unit]]\nname = "{MIG_MANAGER}"\nstate = "running"'
    assert (
        "lays out every GPU" in only_blocker(node.apply(file, allow=["restart"]).remaining).reason
    )
    assert node.layout() == "7g.141gb@0"


@pytest.mark.parametrize("handover", [HANDOVER, ""])
def test_install_warns_only_of_a_file_that_does_not_hand_over(handover, tmp_path):
    file = tmp_path / "cluster.toml"
    file.write_text(f"version = 1\n{mig(None)}{handover}")
    printed = gpud(managed(H200), "install", "-c", file, "--simulate", "dgx-h200")
    assert (f"{MIG_MANAGER} is enabled" in printed.err) == (not handover)
