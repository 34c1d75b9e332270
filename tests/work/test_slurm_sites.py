"""Slurm as sites run it: configless, installed elsewhere, newer, and shared by many nodes."""

from contextlib import nullcontext
from dataclasses import replace

import pytest

from gpud.daemon.passes import Passes
from gpud.daemon.source import Source
from gpud.host.local import LocalHost
from gpud.sim import dgx_os
from gpud.sim import slurm as sim
from gpud.sim.workloads import SimSlurm
from gpud.system.slurm.installation import Installation
from gpud.system.slurm.node import parse_node
from gpud.system.slurm.reasons import REASON
from tests.support import scenes
from tests.support.node import QUIET, mig, only_blocker
from tests.work.nodes import DRAIN, holding, join_slurm, laid_out, reasons

BEFORE, AFTER = "1g.18gb@0 3g.71gb@4", "3g.71gb@0 1g.18gb@4"
GRES = "gpu:3g.71gb:1,gpu:1g.18gb:1,gpu:h200:1"
SWAP = mig('[{ profile = "3g", start = 0 }, { profile = "1g", start = 4 }]')
AS_IT_IS = mig('["1g", "3g"]')
ALICE = 1000
PREFIX, ETC = "/cm/shared/apps/slurm/current", "/cm/shared/apps/slurm/var/etc/dgx"


def site(folder, prefix="", command="/usr/sbin/slurmd", service=""):
    node = laid_out(BEFORE)
    node.state.slurm = SimSlurm("dgx01", GRES, prefix=prefix, folder=folder)
    node.machine.put_file(f"{folder}/slurm.conf", "GresTypes=gpu\n")
    node.machine.put_file(f"{folder}/gres.conf", "AutoDetect=nvml\n")
    if prefix:
        node.machine.put_file(f"{prefix}/bin/scontrol", "", 0o755)
    node.machine.put_file(f"/etc/systemd/system/{sim.SLURMD}.d/site.conf", f"[Service]\n{service}")
    dgx_os.add_service(node.machine, sim.SLURMD, command=command)
    return node


def assert_waits_for_its_job(node, body=SWAP):
    job = scenes.allocate(node.machine, holding(node, 4))
    [(_, waiting)] = node.apply(body, allow=DRAIN).remaining.awaited
    assert f"Slurm job {job.id} (alice) on 3g.71gb at slot 4 of GPU 0" in waiting.reason
    sim.end_jobs(node.state)
    node.converge(body)
    assert (node.layout(), node.changes("drain", "undrain")) == (AFTER, ["drain", "undrain"])


@pytest.mark.parametrize(
    ("options", "service", "defaults"),
    [
        ("", f'Environment="A=b c" SLURM_CONF={ETC}/slurm.conf\n', ""),
        ("", "", f'# for slurmd\nSLURM_CONF="{ETC}/slurm.conf"\n'),
        (f"-D -f {ETC}/slurm.conf", "", ""),
        ("-D $SLURMD_OPTIONS", "", f"SLURMD_OPTIONS='-v -f{ETC}/slurm.conf'\n"),
    ],
)
def test_programs_and_files_elsewhere_are_taken_from_slurmds_unit(options, service, defaults):
    node = site(ETC, PREFIX, f"{PREFIX}/sbin/slurmd {options}", service)
    node.machine.put_file("/etc/default/slurmd", defaults)
    assert_waits_for_its_job(node)


def test_a_slurm_conf_beside_the_programs_is_found():
    assert_waits_for_its_job(site("/opt/slurm/etc", "/opt/slurm", "/opt/slurm/sbin/slurmd"))


def test_a_usual_folder_that_the_commands_were_not_built_for_is_passed_on():
    assert_waits_for_its_job(site("/usr/local/etc", command="slurmd -f /usr/local/etc/slurm.conf"))


def test_where_slurmd_does_not_tell_the_file_can():
    node = site(ETC, PREFIX, "/usr/local/bin/start-slurmd")
    assert "set `bin_dir`" in only_blocker(node.apply(SWAP, allow=DRAIN).remaining).fix
    body = SWAP + f'[slurm]\nbin_dir = "{PREFIX}/bin/"\n'
    assert "set `conf`" in node.apply(body, allow=DRAIN).remaining.blocked[0][1].fix
    assert node.changes() == []
    assert_waits_for_its_job(node, f'{body}conf = "{ETC}/slurm.conf"')


def test_a_slurm_conf_on_a_share_that_is_not_mounted_is_unknown():
    node = site(ETC, PREFIX, f"{PREFIX}/sbin/slurmd -f {ETC}/slurm.conf")
    node.systemctl("stop", sim.SLURMD)
    del node.state.files[f"{ETC}/slurm.conf"]
    assert "is not there" in only_blocker(node.apply(SWAP, allow=DRAIN).remaining).reason
    assert node.changes() == []


def test_a_slurmd_that_was_installed_and_never_set_up_holds_nothing():
    node = site("/etc/slurm")
    node.systemctl("stop", sim.SLURMD)
    del node.state.files["/etc/slurm/slurm.conf"]
    node.converge(SWAP)
    assert (node.layout(), node.changes("drain")) == (AFTER, [])


@pytest.mark.parametrize(("bin_dir", "has_job"), [("/opt/typo/bin", False), ("", True)])
def test_no_device_is_added_undrained_while_slurms_commands_are_not_found(bin_dir, has_job):
    node = site(ETC, PREFIX, "/usr/local/bin/start-slurmd")
    if has_job:
        scenes.start_step(node.machine, scenes.allocate(node.machine, holding(node, 4)))
    body = mig('["1g", "3g", "1g"]') + (f'[slurm]\nbin_dir = "{bin_dir}"' if bin_dir else "")
    assert "scontrol is not" in reasons(node.apply(body).remaining)["mig[0]"]
    assert node.changes() == []


class TestWhoCanReplaceSlurmsPrograms:
    """Root runs them."""

    @pytest.fixture(params=["slurmd's unit", "bin_dir"])
    def opt(self, request):
        if request.param == "slurmd's unit":
            return site("/etc/slurm", "/opt/slurm", "/opt/slurm/sbin/slurmd"), SWAP
        return site("/etc/slurm", "/opt/slurm"), SWAP + '[slurm]\nbin_dir = "/opt/slurm/bin"'

    @pytest.mark.parametrize(
        ("path", "content", "mode", "uid"),
        [
            ("/opt/slurm/bin/scontrol", "", 0o755, ALICE),
            ("/opt/slurm/bin/squeue", "", 0o775, 0),
            ("/opt/slurm/bin", None, 0o1777, 0),
            ("/opt", None, 0o755, ALICE),
        ],
    )
    def test_none_runs_if_others_can(self, opt, monkeypatch, path, content, mode, uid):
        node, body = opt
        node.machine.put_file("/etc/slurm/slurm.conf", "SlurmUser=mlops\n")
        node.machine.put_file(path, content, mode, uid, gid=ALICE)
        monkeypatch.setattr(Installation, "run", lambda *args: pytest.fail("it ran"))
        left = node.apply(body, allow=DRAIN).remaining
        assert f"others can write {path}" in reasons(left)["mig[0]"]
        assert node.changes() == []

    @pytest.mark.parametrize("user", ["alice", ALICE])
    def test_the_slurm_user_may(self, opt, user):
        node, body = opt
        node.machine.put_file("/etc/slurm/slurm.conf", f"SlurmUser={user}\n")
        for path, file in node.state.files.items():
            if path.startswith("/opt/slurm"):
                file.uid = ALICE
        assert_waits_for_its_job(node, body)

    def test_a_folder_that_anyone_could_make_is_refused(self):
        node = site("/etc/slurm")
        node.machine.put_file("/tmp", None, 0o1777)
        left = node.apply(SWAP + '[slurm]\nbin_dir = "/tmp/slurm/bin"', allow=DRAIN).remaining
        assert "others can write /tmp" in reasons(left)["mig[0]"]


class TestWhichNodeThisIs:
    """The host is dgx01."""

    def cluster(self, name, options="", neighbour="dgx02", **more):
        node = site("/etc/slurm", command=f"/usr/sbin/slurmd {options}")
        other = SimSlurm(neighbour, GRES, hostname="dgx02")
        node.state.slurm = replace(node.state.slurm, name=name, neighbour=other, **more)
        return node

    @pytest.mark.parametrize(
        ("name", "options", "more"),
        [
            ("dgx01", "", {}),
            ("gpu-a", "", {"hostname": "dgx01"}),
            ("gpu-a", "-N gpu-a", {"has_alias": False}),
            ("dgx01", "-Z", {"has_alias": False}),
        ],
    )
    @pytest.mark.parametrize("body", [SWAP, mig('["1g", "3g", "1g"]')])
    def test_the_name_of_another_node_is_refused(self, name, options, more, body):
        node = self.cluster(name, options, **more)
        scenes.allocate(node.machine, holding(node, 4))
        left = node.apply(body + '[slurm]\nnode_name = "dgx02"', allow=DRAIN).remaining
        assert "dgx02 is another node" in reasons(left)["mig[0]"]
        assert node.changes() == []

    def test_a_host_that_is_not_in_the_cluster_drains_no_node_that_is(self):
        node = self.cluster("gpu-a", has_alias=False)
        node.systemctl("stop", sim.SLURMD)
        left = node.apply(SWAP + '[slurm]\nnode_name = "dgx02"', allow=DRAIN).remaining
        assert ("nothing shows" in reasons(left)["mig[0]"], node.changes()) == (True, [])

    @pytest.mark.parametrize(
        ("options", "more"),
        [
            ("", {"hostname": "DGX01.example.org", "has_alias": False}),
            ("", {"hostname": "dgx01-ib"}),
            ("-N gpu-a", {"has_alias": False}),
            ("-N %H", {}),
            # A wrapper script gives -N.
            ("", {"has_alias": False}),
        ],
    )
    def test_a_name_that_only_differs_from_the_hosts_serves(self, options, more):
        node = self.cluster("gpu-a", options, **more)
        assert_waits_for_its_job(node, SWAP + '[slurm]\nnode_name = "gpu-a"')

    def test_another_machines_node_that_has_this_hosts_name_is_passed_over(self):
        node = self.cluster("gpu-a", neighbour="dgx01", hostname="dgx01")
        assert_waits_for_its_job(node)


def test_slurms_commands_inherit_nothing_that_hides_a_job(tmp_path, monkeypatch):
    for name in ("SQUEUE_NAMES", "SQUEUE_USERS", "SLURM_CLUSTERS", "SLURM_JWT"):
        monkeypatch.setenv(name, "mine")
    (tmp_path / "squeue").write_text("#!/bin/sh\nenv | grep =mine\n")
    (tmp_path / "squeue").chmod(0o755)
    assert Installation(str(tmp_path)).output(LocalHost(), "squeue") == "SLURM_JWT=mine\n"


class TestConfigless:
    def stopped_in_mid_drain(self, spool, command):
        node = site(f"{spool}/conf-cache", command=command)
        node.machine.put_link("/run/slurm/conf", f"{spool}/conf-cache")
        scenes.allocate(node.machine, holding(node, 4))
        assert node.apply(SWAP, allow=DRAIN).remaining.awaited
        node.systemctl("stop", sim.SLURMD)
        del node.state.files["/run/slurm/conf"]
        return node

    def test_the_cache_serves_once_the_link_to_it_has_gone_with_slurmd(self):
        node = self.stopped_in_mid_drain("/var/spool/slurmd", "/usr/sbin/slurmd --conf-server ctl")
        assert node.apply(SWAP).remaining.awaited
        assert node.layout() == BEFORE

    @pytest.mark.parametrize("options", ["--conf-server=ctl:6817", ""])
    def test_without_the_cache_slurm_is_unknown_and_the_drain_is_remembered(self, options):
        node = self.stopped_in_mid_drain("/scratch/slurmd", f"/usr/sbin/slurmd {options}")
        left = node.apply(SWAP, allow=DRAIN).remaining
        assert ("state is unknown" in reasons(left)["mig[0]"], left.failed) == (True, True)
        assert (node.layout(), len(node.store.load_ledger().pending)) == (BEFORE, 1)

    def test_a_node_that_has_left_slurm_can_say_so(self):
        node = self.stopped_in_mid_drain("/scratch/slurmd", "/usr/sbin/slurmd")
        assert "--allow prune" in only_blocker(node.apply("").remaining).fix
        assert not node.apply("", allow=["prune"], trigger="daemon").results
        node.converge("", allow=["prune"])
        assert node.store.load_ledger().pending == {}


@pytest.mark.parametrize("key", ["Topology=tree:leaf1", "Parameters=x", "AKeyOfNextYear=1"])
def test_a_reason_ends_where_the_next_key_begins(key):
    text = f"NodeName=a\n   State=IDLE+DRAIN\n   Reason={REASON} [root@2026-01-01]\n   {key}\n\n"
    assert parse_node(text, Installation()).reason == REASON


@pytest.mark.parametrize("version", [(22, 5, 8), (24, 11, 5), (26, 5, 5)])
def test_a_change_from_start_to_end_on_each_release(version):
    node = laid_out(BEFORE)
    join_slurm(node, "gpu:3", version=version)
    assert_waits_for_its_job(node)


@pytest.mark.parametrize("body", [SWAP, AS_IT_IS])
@pytest.mark.parametrize(
    ("flag", "added"), [("REBOOT_REQUESTED", ""), ("REBOOT_ISSUED", " : reboot issued")]
)
def test_the_drain_stays_under_a_reboot_and_is_lifted_after_it(flag, added, body):
    node = laid_out(BEFORE)
    slurm = join_slurm(node, GRES)
    scenes.allocate(node.machine, holding(node, 4))
    node.apply(SWAP, allow=DRAIN)
    slurm.reboot, slurm.reason = flag, REASON + added
    sim.end_jobs(node.state)
    assert "to reboot it" in reasons(node.apply(body).remaining)["slurm"]
    assert slurm.drained
    slurm.reboot, slurm.reason = "", f"{REASON} : reboot issued : reboot complete"
    node.converge(body)
    assert not slurm.drained


def test_a_reboot_asked_for_at_the_last_moment_keeps_the_drain_too():
    node = laid_out(BEFORE)
    slurm = join_slurm(node, GRES)

    def ask_for_a_reboot(what):
        if what == f"restart {sim.SLURMD}":
            slurm.reboot = "REBOOT_REQUESTED"

    node.machine.after_change = ask_for_a_reboot
    node.apply(SWAP, allow=DRAIN)
    assert (node.layout(), slurm.drained, node.changes("undrain")) == (AFTER, True, [])


class TestLoadOnTheController:
    """The daemon makes a pass at each change of the mount table, up to 20 in 30 s."""

    def daemon(self, body):
        self.node = node = laid_out(BEFORE)
        self.slurm = join_slurm(node, GRES)
        self.job = scenes.allocate(node.machine, holding(node, 4))
        node.machine.put_file("/etc/gpud/cluster.toml", f"version = 1\n{body}")
        source = Source(node.host, "/etc/gpud/cluster.toml", "dgx01", QUIET)
        self.passes = Passes(lambda: nullcontext(node.store), source, QUIET)
        self.requests_in(3, every=61)
        self.passes.run(reloaded=True)

    def requests_in(self, passes, every):
        before = self.slurm.requests
        for _ in range(passes):
            self.node.host.sleep(every)
            self.state = self.passes.run().state
        return self.slurm.requests - before

    @pytest.mark.parametrize(
        "body", [AS_IT_IS + "[slurm]", SWAP, "[slurm]\n[policy]\nmode='report'"]
    )
    def test_none_while_no_step_is_due_but_for_a_check_every_five_minutes(self, body):
        self.daemon(body)
        assert self.requests_in(20, every=1.5) == 0
        assert 0 < self.requests_in(20, every=15) <= 3

    def test_a_drain_is_looked_at_every_ten_seconds_and_its_end_is_seen(self):
        self.daemon(SWAP + '[policy]\nallow = ["drain"]')
        assert self.requests_in(20, every=1.5) <= 3 * 2
        sim.end_jobs(self.node.state)
        self.requests_in(1, every=10)
        assert (self.node.layout(), self.slurm.drained) == (AFTER, False)

    def test_a_restart_that_waits_for_its_consent_is_no_reason_to_ask_more_often(self):
        self.daemon(AS_IT_IS)
        self.node.gpus[0].instances.pop(0)
        self.requests_in(2, every=1)
        assert (self.node.layout(), self.state) == (BEFORE, "not in sync: slurm")
        assert self.requests_in(10, every=15) == 0

    def test_no_step_runs_on_an_earlier_answer(self):
        # Bringing back a whole GPU's instances takes no drain only while no job holds that GPU.
        self.daemon(AS_IT_IS + "[slurm]")
        sim.end_jobs(self.node.state)
        self.passes.run(reloaded=True)
        gpu = self.node.gpus[0]
        gpu.instances, gpu.mig, gpu.pending_mig = [], False, False
        scenes.allocate(self.node.machine, [-1 - gpu.minor])
        assert self.requests_in(1, every=1) > 0
        assert (gpu.mig, self.state) == (False, "not in sync: mig[0], slurm")

    def test_a_job_that_starts_between_two_checks_is_not_taken_for_a_stray_process(self):
        self.daemon(AS_IT_IS + "[slurm]")
        sim.end_jobs(self.node.state)
        self.passes.run(reloaded=True)
        scenes.allocate(self.node.machine, holding(self.node, 4))
        self.node.run_job(4).slurm_job = True
        self.requests_in(1, every=1)
        assert "slurm" not in self.node.store.load_ledger().records
