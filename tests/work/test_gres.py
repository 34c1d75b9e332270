"""slurm.conf's Gres=, gres.conf, `show gres`, and doctor's findings on them."""

import json
import re

import pytest

from gpud.cli.main import main
from gpud.config.problems import ConfigError
from gpud.host.local import LocalHost
from gpud.kinds.gpu.slurm.checks import CHECKS
from gpud.sim import slurm as sim
from gpud.sim.folder import Folder
from gpud.sim.workloads import SimSlurm
from gpud.system.slurm.installation import Installation
from gpud.system.slurm.node import parse_node
from tests.support import scenes
from tests.support.node import A100, HANDOVER, actions, mig, only_blocker, parse
from tests.work.nodes import DRAIN, KEEP_GRES_CONF, faults, holding, join_slurm, laid_out, reasons

WHOLE = "Name=gpu Type=h200 File=/dev/nvidia2\nName=gpu Type=h200 File=/dev/nvidia3\n"
CAPS = "/dev/nvidia2,/dev/nvidia-caps/nvidia-cap{},/dev/nvidia-caps/nvidia-cap{}"


@pytest.mark.parametrize(
    ("now", "instances", "then"),
    [
        ("gpu:2", '["3g", "3g"]', "gpu:3"),
        ("gpu:a100:1,gpu:2", '["3g", "3g"]', "gpu:a100:1,gpu:3g.20gb:2"),
        ("gpu:a100:2", '["3g", "3g"]', "gpu:a100:1,gpu:3g.20gb:2"),
        ("gpu:A100:2,shard:8", '["3g", "3g"]', "gpu:A100:1,gpu:3g.20gb:2,shard:8"),
        ("gpu:nvidia_a100:2", '["3g", "3g"]', "gpu:nvidia_a100:1,gpu:3g.20gb:2"),
        ("gpu:a100_3g.20gb:1,gpu:a100:1", '{ "3g" = 2 }', "gpu:a100_3g.20gb:2,gpu:a100:1"),
        ("gpu:3g.20gb:1,gpu:a100:1", '{ "1c.3g.20gb" = 3 }', "gpu:a100:1,gpu:1c.3g.20gb:3"),
        ("gpu:1g.5gb:1", '["1g.10gb", "1g.5gb+me"]', "gpu:1g.10gb:1,gpu:1g.5gb+me:1,gpu:a100:1"),
    ],
)
def test_the_line_keeps_the_sites_names_and_is_the_one_that_brings_the_node_back(
    now, instances, then
):
    node = laid_out(None, A100)
    slurm = join_slurm(node, now)
    slurm.drained, slurm.invalid, slurm.reason = False, False, ""
    assert f"`NodeName=dgx01 Gres={then}`" in node.plan(mig(instances)).warnings[0]
    node.apply(mig(instances), allow=DRAIN)
    slurm.gres = then
    node.converge(mig(instances))
    assert not slurm.drained


@pytest.mark.parametrize(
    ("version", "now", "then", "reload"),
    [
        ((22, 5, 8), "gpu:h200:2", "gpu:h200:1,gpu:1g.16gb:1,gpu:3g.70gb:1", "restart slurmctld"),
        ((24, 11, 5), "gpu:h200:2", "gpu:h200:1,gpu:1g.18gb:1,gpu:3g.71gb:1", "reconfigure`"),
        (
            (24, 11, 5),
            "gpu:nvidia_h200:2",
            "gpu:nvidia_h200:1,gpu:nvidia_h200_1g.18gb:1,gpu:nvidia_h200_3g.71gb:1",
            "reconfigure`",
        ),
    ],
)
def test_the_line_is_one_under_which_that_slurmd_takes_the_mig_devices(version, now, then, reload):
    node, body = laid_out(None), mig('["3g", "1g"]')
    slurm = join_slurm(node, now, version=version)
    assert f"Gres={then}`" in node.plan(body).warnings[0]
    cure = only_blocker(node.apply(body, allow=DRAIN).remaining).fix
    assert (f"Gres={then}`" in cure, cure.endswith(reload)) == (True, True)
    slurm.gres = then
    node.converge(body)
    assert (slurm.drained, len(slurm.positions)) == (False, 3)


@pytest.mark.parametrize(
    ("layout", "gres", "gres_conf"),
    [
        (None, "gpu:nvidia_a100-sxm4-80gb:2", "AutoDetect=nvml\n"),
        (None, "gpu:SXM4:1,gpu:a100:1", "AutoDetect=nvml\n"),
        (
            "7g.80gb@0",
            "gpu:big:1,gpu:a100:1",
            "Name=gpu Type=big MultipleFiles=/dev/nvidia2,/dev/nvidia-caps/nvidia-cap273\n"
            "Name=gpu Type=a100 File=/dev/nvidia3\n",
        ),
    ],
)
def test_a_naming_that_slurmd_accepts_is_in_sync(layout, gres, gres_conf):
    node = laid_out(layout, "A100-80GB")
    slurm = join_slurm(node, gres, gres_conf)
    assert not slurm.invalid
    body = "[slurm]" if "AutoDetect" in gres_conf else KEEP_GRES_CONF
    assert (node.converge(body, allow=DRAIN), faults(node, CHECKS)) == ([], {})


def test_a_slice_that_would_pass_for_a_whole_gpu_is_pointed_out():
    node = laid_out(None)
    join_slurm(node, "gpu:h200:2")
    [warning] = node.plan(mig('["1g"]')).warnings
    assert warning == "Slurm will hand out 1g.18gb at slot 6 of GPU 0 as a gpu:h200"


@pytest.mark.parametrize(
    ("version", "detect", "instances", "said"),
    [
        ((22, 5, 8), "nvml", "{}", "slurmd does not start"),
        ((24, 11, 5), "nvml", "{}", "hands it out as a whole GPU"),
        ((24, 11, 5), "nvidia", '["7g"]', "cannot see MIG"),
    ],
)
def test_a_layout_that_no_line_could_give_to_slurm_is_refused_before_the_drain(
    version, detect, instances, said
):
    node = laid_out(None)
    join_slurm(node, "gpu:h200:2", version=version)
    node.machine.put_file(sim.GRES_CONF, f"AutoDetect={detect}\n")
    assert said in only_blocker(node.apply(mig(instances), allow=DRAIN).remaining).reason
    assert node.changes() == []


def test_where_autodetect_takes_another_gpu_than_the_file_names_the_plan_says_so():
    node = laid_out(None)
    join_slurm(node, "gpu:h200:1")
    assert node.plan("[slurm]\ngpus = 0").warnings == ()
    assert "slurmd takes GPU 0, which" in node.plan("[slurm]\ngpus = 1").warnings[0]


def test_a_rewrite_leaves_every_other_device_at_its_position():
    node = laid_out("1g.18gb@0 3g.71gb@4")
    lines = [
        f"Name=gpu Type=small MultipleFiles={CAPS.format(336, 337)}\n",
        f"Name=gpu Type=large MultipleFiles={CAPS.format(291, 292)}\n",
        "Name=gpu Type=h200 File=/dev/nvidia3\n",
    ]
    slurm = join_slurm(node, "gpu:3", "".join(lines))
    before = list(slurm.positions)
    body = mig('[{ profile = "1g", start = 1 }, "3g"]') + KEEP_GRES_CONF
    node.apply(body, allow=DRAIN)
    assert node.machine.text(sim.GRES_CONF).splitlines(keepends=True)[1:] == lines[1:]
    assert (slurm.drained, slurm.positions[1:]) == (False, before[1:])


def test_an_ignored_gpu_is_marked_wherever_it_is_shown(tmp_path, capsys):
    config = tmp_path / "cluster.toml"
    config.write_text('version = 1\n[[gpu]]\ngpus = 3\nignore = "bad\\nfan"')
    shared = f"--simulate dgx-h200 --node dgx01 --state-dir {tmp_path} -c {config}".split()

    def show(*words):
        assert main(["show", *words, *shared]) == 0
        return capsys.readouterr().out

    assert "# GPU 3 is ignored (bad fan), but these lines still give it to Slurm" in show("gres")
    assert show("gres").count("# GPU 3 is ignored\n") == 1
    assert json.loads(show("gres", "--json"))["ignored"] == [{"index": 3, "reason": "bad\nfan"}]
    assert "ignored: bad" in show("gpus").partition("GPU 3")[2].partition("GPU 4")[0]
    marks = [gpu["ignored"] for gpu in json.loads(show("gpus", "--json"))["gpus"]]
    assert marks == [None, None, None, "bad\nfan", None, None, None, None]


def test_gres_conf_gets_the_least_edit_and_only_on_a_drained_node():
    node = laid_out(None)
    others = "# by hand\nName=nvme Count=2\nNodeName=dgx[02-08] Name=mps Count=100\n"
    own = "Name=gpu Type=h200 File=/dev/nvidia2 Cores=0-55 Flags=nvidia_gpu_env\n"
    own += "Name=gpu Type=h200 File=/dev/nvidia3"
    slurm = join_slurm(node, "gpu:h200:2", others + own)
    assert node.converge(KEEP_GRES_CONF) == []
    node.apply(mig('["7g"]') + KEEP_GRES_CONF, allow=DRAIN)
    assert node.machine.text(sim.GRES_CONF) == (
        f"{others}Name=gpu Type=7g.141gb MultipleFiles={CAPS.format(273, 274)} "
        "Cores=0-55 Flags=nvidia_gpu_env\nName=gpu Type=h200 File=/dev/nvidia3"
    )
    slurm.gres = "gpu:7g.141gb:1,gpu:h200:1"
    node.converge(mig('["7g"]') + KEEP_GRES_CONF)

    node.machine.put_file(sim.GRES_CONF, "")
    assert only_blocker(node.plan(KEEP_GRES_CONF)).fix == "apply with --allow drain"
    scenes.allocate(node.machine, holding(node, 0))
    assert node.apply(KEEP_GRES_CONF, allow=DRAIN).remaining.awaited
    assert node.machine.text(sim.GRES_CONF) == ""
    sim.end_jobs(node.state)
    assert actions(node.converge(KEEP_GRES_CONF)) == [
        "write-gres-conf",
        "restart-slurmd",
        "undrain-node",
    ]


@pytest.mark.parametrize(
    "keys",
    [
        "Gres=gpu:h200:2(S:0,1)",
        "CPUs=4 \\ \n  Gres=gpu:h200:2",
        "CPUs=4 \\ # two sockets\n  Gres=gpu:h200:2",
        "CPUs=4 \\\r\n  Gres=gpu:h200:2\r",
        "Features=a\\#b Gres=gpu:h200:2",
        "Gres=gpu:h200:2 # as it was: \\\nNodeName=dgx02 Gres=gpu:1",
    ],
)
def test_slurm_conf_is_read_as_slurm_reads_it(keys):
    node = laid_out(None)
    slurm = join_slurm(node, "gpu:h200:2", shown_gres="gpu:h200:1")
    slurm.conf = f"NodeName=dgx01 {keys}\n"
    node.machine.put_file("/etc/slurm/slurm.conf", slurm.conf)
    assert node.plan("[slurm]").converged


@pytest.mark.parametrize(
    "line",
    [
        "Name=gpu Type=h200 File=/dev/nvidia[2-3] # both \\",
        "Name=gpu Type=h200 \\ # both\n  File=/dev/nvidia[2-3]",
        "Name=gpu Type=h200 Files=/dev/nvidia[2-3]",
        "Name=gpu Type=h200 Count=2",
    ],
)
def test_a_rewrite_replaces_the_whole_of_a_gpu_line_and_nothing_else(line):
    node, body = laid_out(None), mig('["7g"]') + KEEP_GRES_CONF
    slurm = join_slurm(node, "gpu:h200:2", f"{line}\nName=nic Count=1\n")
    slurm.drained, slurm.invalid, slurm.reason = False, False, ""
    node.apply(body, allow=DRAIN)
    slurm.gres = "gpu:h200:1,gpu:7g.141gb:1"
    node.converge(body)
    lines = node.machine.text(sim.GRES_CONF).splitlines()
    assert sorted(each.removeprefix("NodeName=dgx01 ") for each in lines) == [
        f"Name=gpu Type=7g.141gb MultipleFiles={CAPS.format(273, 274)}",
        "Name=gpu Type=h200 File=/dev/nvidia3",
        "Name=nic Count=1",
    ]
    assert not slurm.drained


@pytest.mark.parametrize(
    "own",
    [
        ["AutoDetect=off Name=gpu Type=h200 File=/dev/nvidia[2-3]"],
        ["AutoDetect=off Name=gpu Type=h200 Count=2"],
        [*WHOLE.splitlines(), "autodetect=OFF Name=gpu Type=h200 File=/dev/nvidia9"],
    ],
)
def test_a_rewrite_keeps_this_node_out_of_the_clusters_autodetect(own):
    node, body = laid_out(None), mig('["7g"]') + KEEP_GRES_CONF
    lines = "".join(f"NodeName=dgx01 {line}\n" for line in own)
    slurm = join_slurm(node, "gpu:h200:2", f"AutoDetect=nvml\n{lines}")
    node.apply(body, allow=DRAIN)
    assert node.machine.text(sim.GRES_CONF).count("NodeName=dgx01 AutoDetect=off\n") == 1
    slurm.gres = "gpu:h200:1,gpu:7g.141gb:1"
    node.converge(body)
    assert not slurm.drained


def test_a_rewrite_keeps_a_gpus_cpus_and_the_links_of_a_device_that_stays():
    node = laid_out(None)
    lines = "Name=gpu File=/dev/nvidia2 CPUs=0-55 Links=-1,18\n"
    lines += "Name=gpu File=/dev/nvidia3 CPUs=56-111 Links=18,-1\n"
    join_slurm(node, "gpu:h200:2", lines)
    node.apply(mig('["7g"]') + KEEP_GRES_CONF, allow=DRAIN)
    assert node.machine.text(sim.GRES_CONF).splitlines() == [
        f"Name=gpu Type=7g.141gb MultipleFiles={CAPS.format(273, 274)} CPUs=0-55",
        "Name=gpu Type=h200 File=/dev/nvidia3 CPUs=56-111 Links=18,-1",
    ]


def test_the_lines_to_paste_keep_this_node_out_of_autodetect_too(tmp_path, capsys):
    own = "NodeName=dgx01 AutoDetect=off Name=gpu Type=h200 File=/dev/nvidia[0-7]\n"
    with Folder(LocalHost(), str(tmp_path), "dgx-h200").open(writable=True) as machine:
        machine.put_file(sim.GRES_CONF, f"AutoDetect=nvml\n{own}")
    command = f"show gres --simulate dgx-h200 --node dgx01 --state-dir {tmp_path}".split()
    assert main(command) == 0
    assert "\nNodeName=dgx01 AutoDetect=off\n" in capsys.readouterr().out
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["gres_conf"][0] == "NodeName=dgx01 AutoDetect=off"


def test_a_gpu_line_without_a_file_is_a_fault_unless_autodetect_finds_the_files():
    node, line = laid_out(None), "Name=gpu Type=h200 Count=2\n"
    join_slurm(node, "gpu:h200:2", f"AutoDetect=nvml\n{line}")
    assert faults(node, CHECKS) == {}
    node.machine.put_file(sim.GRES_CONF, WHOLE + line)
    assert not sim.start_slurmd(node.machine)
    assert faults(node, CHECKS)["slurm-gres-conf-stale"].evidence == (f"no File: {line.strip()}",)


def test_a_line_beside_autodetect_that_the_change_makes_false_is_named_beforehand():
    node = laid_out(None)
    slurm = join_slurm(node, "gpu:2", "AutoDetect=nvml\nName=gpu File=/dev/nvidia[2-3]\n")
    [warning] = node.plan(mig('["7g"]')).warnings
    assert ("File=/dev/nvidia[2-3]" in warning, "stays drained" in warning) == (True, True)
    node.apply(mig('["7g"]'), allow=DRAIN)
    assert slurm.drained
    node.machine.put_file(sim.GRES_CONF, "AutoDetect=nvml\nName=gpu File=/dev/nvidia3\n")
    node.converge(mig('["7g"]'))
    assert node.plan(mig('["3g"]')).warnings == ()


def test_a_line_for_several_gpus_keeps_its_type_for_those_that_stay_whole():
    node = laid_out(None)
    slurm = join_slurm(node, "gpu:h200_141gb:2", "Name=gpu Type=h200_141gb File=/dev/nvidia[2-3]\n")
    slurm.drained, slurm.invalid, slurm.reason = False, False, ""
    body, gres = mig('["7g"]') + KEEP_GRES_CONF, "gpu:h200_141gb:1,gpu:7g.141gb:1"
    assert f"Gres={gres}`" in node.plan(body).warnings[0]
    assert f"Gres={gres}`" in only_blocker(node.apply(body, allow=DRAIN).remaining).fix
    assert "Type=h200_141gb File=/dev/nvidia3" in node.machine.text(sim.GRES_CONF)


def test_an_explicit_gres_conf_that_gpud_may_not_write_keeps_slurmd_from_a_fatal_restart():
    node = laid_out(None)
    slurm = join_slurm(node, "gpu:2", WHOLE)
    assert "lists each device" in node.plan(mig('["7g"]')).warnings[0]
    blocker = only_blocker(node.apply(mig('["7g"]'), allow=DRAIN).remaining)
    assert ("no such device" in blocker.reason, node.changes("restart")) == (True, [])
    node.converge(mig('["7g"]') + KEEP_GRES_CONF)
    assert not slurm.drained


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("AutoDetect=nvml\n", "has AutoDetect"),
        ("NodeName=dgx[01-08] Name=gpu File=/dev/nvidia[0-7]\n", "other nodes use too"),
        ("NodeName=dgx[01-08] Name=gpu Count=2\n", "other nodes use too"),
        ("Include gpus.conf\n", "includes a file that lists GPUs"),
        ("Name=gpu File=/dev/nvidia[0-\n", "broken list"),
    ],
)
def test_a_gres_conf_that_is_not_gpuds_to_mend_is_left_alone(text, said):
    node = laid_out(None)
    join_slurm(node, "gpu:2")
    node.machine.put_file(sim.GRES_CONF, text)
    node.machine.put_file("/etc/slurm/gpus.conf", WHOLE)
    body = KEEP_GRES_CONF + mig('["7g"]')
    assert said in reasons(node.apply(body, allow=DRAIN).remaining)["slurm"]
    assert node.changes() == []


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('gres_conf = "gres.conf"', "full path"),
        ('gres_conf = "/var/run/slurm/conf/gres.conf"', "cache of the controller"),
        ('node_name = "dgx[01-08]"', "one node"),
        ('node_name = "ALL"', "one node"),
        ('gres_conf = "/var/spool/slurmd/conf-cache/gres.conf"', "cache of the controller"),
        ('bin_dir = "slurm/bin"', "full path of a folder"),
        ('conf = "/etc/slurm/"', "full path of a file"),
        ("drain_timeout = 0", "needs some time"),
        ('gres_conf = "/etc/g"\n[[file]]\npath = "/etc/g"\ncontent = ""', "both claim"),
    ],
)
def test_bad_settings_are_explained(line, said):
    with pytest.raises(ConfigError) as refused:
        parse(f"[slurm]\n{line}")
    assert said in str(refused.value.problems[0])


def test_a_reason_of_several_lines_cannot_pass_for_a_state_or_for_gpuds_own():
    node = parse_node(
        "NodeName=dgx01 Arch=x86_64\n   Gres=gpu:a:2(S:0,1),gpu:b:1(S:1)\n"
        "   State=MIXED+DRAIN+NOT_RESPONDING ThreadsPerCore=2\n"
        "   Reason=gpud-reconcile: changing the GPUs [root@2025-01-01T10:00:00]\n"
        "          keep State=IDLE for me\n   Comment=rack 4\n",
        Installation(),
    )
    assert (node.gres, node.allocated) == ("gpu:a:2,gpu:b:1", True)
    assert node.reason == "gpud-reconcile: changing the GPUs keep State=IDLE for me"


def test_show_gres_prints_lines_that_can_be_pasted(tmp_path, capsys):
    config = tmp_path / "cluster.toml"
    config.write_text("version = 1\n" + mig('["3g", "3g"]') + HANDOVER)
    shared = f"--simulate dgx-h200 --node dgx01 --state-dir {tmp_path} -c {config}".split()
    assert main(["apply", "--yes", *shared]) == 0
    capsys.readouterr()
    assert main(["show", "gres", *shared]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if line and line[0] != "#"]
    assert lines[:2] == [
        "NodeName=dgx01 Gres=gpu:3g.71gb:2,gpu:h200:7",
        f"NodeName=dgx01 Name=gpu Type=3g.71gb MultipleFiles={CAPS.format(282, 283)}",
    ]
    assert main(["show", "gres", "--json", *shared]) == 0
    assert json.loads(capsys.readouterr().out)["gres_conf"] == lines[1:]


def test_show_node_gives_the_gres_that_the_controller_goes_by(tmp_path, capsys):
    conf = "NodeName=dgx01 Gres=gpu:h200:8\n"
    with Folder(LocalHost(), str(tmp_path), "dgx-h200").open(writable=True) as machine:
        machine.state.slurm = SimSlurm("dgx01", "gpu:h200:8", shown_gres="gpu:h200:7", conf=conf)
        machine.put_file("/etc/slurm/slurm.conf", conf)
    shared = f"--json --simulate dgx-h200 --node dgx01 --state-dir {tmp_path}".split()
    for command, key in (("node", "slurm"), ("gres", "controller")):
        assert main(["show", command, *shared]) == 0
        assert json.loads(capsys.readouterr().out)[key]["gres"] == "gpu:h200:8"


class TestDoctor:
    @pytest.mark.parametrize(
        "gres_conf",
        ["AutoDetect=nvml\n", WHOLE, "Name=gpu Type=H200 File=/dev/nvidia[2-3] # both\n"],
    )
    def test_a_healthy_node_has_no_finding(self, gres_conf):
        node = laid_out(None)
        assert faults(node, CHECKS) == {}
        join_slurm(node, "gpu:h200:2")
        node.machine.put_file(sim.GRES_CONF, gres_conf)
        assert faults(node, CHECKS) == {}

    def test_a_layout_changed_by_hand_disagrees_with_the_controller_and_gres_conf(self):
        node = laid_out("7g.141gb@0")
        join_slurm(node, "gpu:h200:2", WHOLE)
        found = faults(node, CHECKS)
        assert "Gres=gpu:h200:1,gpu:7g.141gb:1" in found["slurm-gres-mismatch"].cure
        stale = found["slurm-gres-conf-stale"]
        assert "File=/dev/nvidia2" in stale.evidence[0]
        node.state.slurm.gres = "gpu:7g.141gb:1,gpu:h200:1"
        node.converge(stale.snippet, allow=DRAIN)
        assert faults(node, CHECKS) == {}

    def test_gpus_that_slurm_is_not_meant_to_have_are_no_fault(self):
        node = laid_out(None)
        join_slurm(node, "gpu:h200:1")
        assert list(faults(node, CHECKS)) == ["slurm-gres-mismatch"]
        assert faults(node, CHECKS, "[slurm]\ngpus = 0") == {}

    def test_a_slurmd_that_started_before_the_instances_existed(self):
        node = laid_out(None)
        join_slurm(node, "gpu:7g.141gb:1,gpu:h200:1")
        node.set_layout("7g.141gb@0")
        node.instance(0).id = 0
        assert list(faults(node, CHECKS)) == ["slurm-gres-unregistered"]


def test_the_plan_that_reshapes_a_gpu_shows_the_lines_that_go_and_come():
    node = laid_out(None)
    join_slurm(node, "gpu:h200:2", f"# site\n{WHOLE}")
    plan = node.plan(KEEP_GRES_CONF + mig('["3g"]'), allow=DRAIN)
    [edit] = [edit for step in plan.steps for edit in step.edits]
    assert (edit.subject, edit.before) == (sim.GRES_CONF, f"# site\n{WHOLE}")
    node.apply(KEEP_GRES_CONF + mig('["3g"]'), approved=plan, allow=DRAIN)
    written = re.sub(r"nvidia-cap\d+", "?", node.machine.text(sim.GRES_CONF))
    assert re.sub(r"<new.*?>", "?", edit.after) == written
    assert "\n-Name=gpu Type=h200 File=/dev/nvidia2\n+Name=gpu Type=3g.71gb Mul" in edit.diff
