"""A change that ends by writing a file is begun only if that file can be written."""

from contextlib import suppress

import pytest

from gpud.host.errors import HostError
from gpud.sim import docker, slurm
from tests.support.node import H200, Crash, Node, mig, only_blocker
from tests.work.nodes import DRAIN, KEEP_GRES_CONF, join_slurm, laid_out, use_the_drivers_ids

TWO = "3g.71gb@0 3g.71gb@4"


def under_slurm(node, now, then):
    """gres.conf is in sync, and the controller has the count for after the change."""
    join_slurm(node, f"gpu:{now}", gres_conf="")
    node.converge(KEEP_GRES_CONF, allow=DRAIN)
    node.state.slurm.drained, node.state.slurm.reason = False, ""
    node.state.slurm.gres = f"gpu:{then}"
    return node


def reshape_under_slurm():
    return under_slurm(laid_out(TWO), 3, 2), mig('["7g"]') + KEEP_GRES_CONF


def addition_under_slurm():
    return under_slurm(laid_out("3g.71gb@4"), 2, 3), mig('["3g", "3g"]') + KEEP_GRES_CONF


def reshape_with_a_cdi_spec():
    node = laid_out(TWO)
    docker.install(node.machine)
    docker.refresh_cdi(node.machine, "/etc/cdi/nvidia.yaml")
    return node, mig('["7g"]')


def removal_of_a_mount():
    node = Node()
    entry = '[[mount]]\npath = "/scratch"\nsource = "tmpfs"\ntype = "tmpfs"\n'
    node.converge(entry)
    return node, entry + 'state = "absent"\n'


@pytest.mark.parametrize(
    "scene",
    [reshape_under_slurm, addition_under_slurm, reshape_with_a_cdi_spec, removal_of_a_mount],
)
def test_with_any_room_left_the_change_is_made_whole_or_not_begun(scene):
    start, body = scene()
    start.forget_changes()
    calm, finished = start.twin(), set()
    calm.converge(body, allow=DRAIN)
    for blocks in (*range(48), 512):
        node = start.twin()
        node.state.free_bytes = blocks * 4096
        with suppress(HostError):
            node.apply(body, allow=DRAIN)
        assert node.changes() in ([], calm.changes()), blocks
        finished.add(bool(node.changes()))
    assert finished == {False, True}


@pytest.mark.parametrize("scene", [reshape_under_slurm, reshape_with_a_cdi_spec])
def test_a_gpu_that_a_kill_left_half_torn_down_is_built_up_without_a_new_trial(scene):
    node, body = scene()

    def kill(what):
        if what.startswith("destroy-instance"):
            raise Crash

    node.machine.after_change = kill
    with pytest.raises(Crash):
        node.apply(body, allow=DRAIN)
    node.machine.after_change = lambda what: None
    node.state.free_bytes = 200 * 4096
    node.converge(body, allow=DRAIN)
    assert node.layout() == "7g.141gb@0"


def test_a_cdi_spec_in_memory_needs_no_room_on_disk():
    node = laid_out(TWO)
    docker.install(node.machine)
    docker.refresh_cdi(node.machine)
    node.state.free_bytes = 200 * 4096
    node.converge(mig('["7g"]'))
    assert node.host.read_text(docker.CDI_SPEC) == docker.cdi_spec(node.state)


def test_a_reset_that_brings_back_the_same_devices_does_not_try_gres_conf():
    node = Node(H200, H200, nvswitches=4)
    node.set_layout("7g.141gb@0")
    use_the_drivers_ids(node)
    body = mig('["7g"]') + KEEP_GRES_CONF + "[fabricmanager]\n"
    under_slurm(node, 2, 2).converge(body, allow=DRAIN)
    node.state.free_bytes = 200 * 4096
    steps = node.converge(body + "config = { LOG_LEVEL = 3 }\n", allow=["drain", "restart"])
    assert "reset-gpus" in [step.action for step in steps]


def with_gres_conf_elsewhere():
    node, body = reshape_under_slurm()
    node.host.rename(slurm.GRES_CONF, "/etc/slurm/gres.site")
    node.host.link(slurm.GRES_CONF, "gres.site")
    node.forget_changes()
    return node, body


def test_gres_conf_is_written_through_its_symlink():
    node, body = with_gres_conf_elsewhere()
    before = node.host.read("/etc/slurm/gres.site")
    node.converge(body, allow=DRAIN)
    assert node.host.stat(slurm.GRES_CONF).target == "gres.site"
    assert node.host.read("/etc/slurm/gres.site") != before


def test_a_symlink_that_others_could_have_made_is_refused_before_the_change():
    node, body = with_gres_conf_elsewhere()
    node.state.files["/etc/slurm"].uid = 1000
    blocked = dict(node.apply(body, allow=DRAIN).remaining.blocked)
    assert "in a folder that others can write" in blocked["mig[0]"].reason
    assert node.changes() == []


def test_a_symlink_into_the_cache_of_a_configless_slurmd_is_refused_before_the_change():
    node, body = reshape_under_slurm()
    cached = "/var/spool/slurmd/conf-cache/gres.conf"
    node.machine.put_file(cached, node.host.read_text(slurm.GRES_CONF))
    node.machine.put_link(slurm.GRES_CONF, cached)
    node.forget_changes()
    blocked = dict(node.apply(body, allow=DRAIN).remaining.blocked)
    assert "a cache of the controller's file" in blocked["slurm"].reason
    assert node.changes() == []


def test_any_other_file_that_is_a_symlink_is_refused_by_name():
    node = Node()
    node.machine.put_file("/srv/modules.conf", "")
    node.machine.put_link("/etc/modules-load.d/gpud-nvidia_peermem.conf", "/srv/modules.conf")
    why = only_blocker(node.apply('[[kernel_module]]\nname = "nvidia_peermem"\n').remaining)
    assert "is a symlink to /srv/modules.conf" in why.reason
