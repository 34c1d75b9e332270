"""Work that a change would end only indirectly, on real Docker, Slurm and systemd."""

import json

import pytest

from gpud.system.slurm.reasons import REASON
from tests.nvml.state import FABRIC_COMPLETED

from .device_nodes import GPUS
from .image import DRIVER
from .node import DEMO, actions
from .slurm_cluster import BEFORE, mig, running_cluster

pytestmark = pytest.mark.guests("debian13")

UNITS = "/run/systemd/system"
FABRIC_MANAGER = "nvidia-fabricmanager.service"
DAEMON_JSON = "/etc/docker/daemon.json"
HOOK = "/usr/bin/nvidia-container-runtime-hook"


def docker_settings(**more):
    named = {key.replace("_", "-"): value for key, value in more.items()}
    return json.dumps({"iptables": False, "bridge": "none", **named})


def daemon_json(**more):
    return (
        f"[[file]]\npath = '{DAEMON_JSON}'\ncontent = '{docker_settings(**more)}'\n"
        "restart = 'docker.service'\n"
    )


@pytest.fixture
def training(guest, node):
    """The pid of a container with a GPU. The real Docker takes its name back from the stand-in."""
    guest.write(DAEMON_JSON, docker_settings())
    guest.write(HOOK, "#!/bin/sh\ncat >/dev/null\n", 0o755)
    try:
        yield guest.run(
            "systemctl stop docker; cd /lib/systemd/system"
            f" && cp real-docker.service {UNITS}/docker.service"
            f" && grep -v ^Service= docker.socket >{UNITS}/docker.socket"
            " && systemctl daemon-reload && systemctl start docker"
            " && tar -C /bin -c busybox | docker import - busybox >/dev/null"
            " && docker run -d --name training --network none --stop-timeout 1 --gpus device=0"
            "    busybox /busybox sleep 100000 >/dev/null"
            " && docker inspect -f '{{.State.Pid}}' training",
            timeout=600,
        ).stdout.strip()
    finally:
        guest.run(
            "docker rm -f training; systemctl stop docker.socket docker containerd;"
            f" rm -f {HOOK} {DAEMON_JSON} {UNITS}/docker.{{service,socket}};"
            " systemctl daemon-reload; systemctl start docker",
            timeout=400,
        )


def test_a_restart_of_docker_needs_consent_unless_its_containers_live_on(guest, node, training):
    def lives():
        return guest.run(f"grep -q 100000 /proc/{training}/cmdline", check=False).returncode == 0

    def assert_refused():
        invocation = node.show("docker", "InvocationID")
        [blocked] = node.apply("restart", status=3)["blocked"]
        assert "container training" in blocked["reason"]
        assert "containers" in blocked["fix"]
        assert (lives(), node.show("docker", "InvocationID")) == (True, invocation)

    node.configure(daemon_json(labels=["edit=1"]))
    assert_refused()

    # The daemon that runs has not read the setting yet.
    guest.write(DAEMON_JSON, docker_settings(live_restore=True))
    node.configure(daemon_json(live_restore=True, labels=["edit=2"]))
    assert_refused()

    guest.write(DAEMON_JSON, docker_settings(live_restore=True))
    guest.run("systemctl reload docker")
    guest.wait_for("docker info -f '{{.LiveRestoreEnabled}}' | grep true", timeout=240)
    invocation = node.show("docker", "InvocationID")
    assert actions(node.apply("restart"))[-1] == "restart-unit"
    assert node.show("docker", "InvocationID") != invocation
    assert (lives(), guest.run("docker ps --format '{{.Names}}'").stdout) == (True, "training\n")

    node.configure(daemon_json(live_restore=False))
    assert_refused()
    assert "ends container training" in node.apply("restart,containers")["steps"][-1]["reason"]
    assert not lives()


@pytest.fixture
def slurm(guest, node):
    """On a board with NVSwitches, whose Fabric Manager requires the demo service."""
    with running_cluster(guest, node) as cluster:
        try:
            guest.load_driver()
            guest.reset_gpus(["H200-141GB"] * GPUS)
            guest.write(
                f"/etc/systemd/system/{FABRIC_MANAGER}.d/site.conf",
                f"[Unit]\nRequires={DEMO}\nAfter={DEMO}\n",
            )
            node.add_demo()
            guest.install_fabric_manager(DRIVER)
            guest.run(f"systemctl enable --now {FABRIC_MANAGER}")
            guest.nvml.set_layout(0, "1g.18gb@0 3g.71gb@4")
            yield cluster
        finally:
            guest.remove_fabric_manager()


def test_a_job_outlives_a_change_of_a_unit_that_fabric_manager_requires(guest, node, slurm):
    as_it_is = f'[slurm]\ngres_conf = "/etc/slurm/gres.conf"\n[fabricmanager]\n{mig(BEFORE)}'
    node.configure(as_it_is)
    node.apply()
    job = slurm.start_job()
    invocation = node.show(FABRIC_MANAGER, "InvocationID")
    guest.nvml.clear_mutations()
    node.configure(
        f'{as_it_is}[[unit]]\nname = "{DEMO}"\noverride.Service = {{ Environment = "A=1" }}\n'
    )
    [blocked] = node.apply("restart", status=3)["blocked"]
    assert f"Slurm job {job}" in blocked["reason"]
    assert "drain" in blocked["fix"]

    node.gpud("apply --yes --allow restart,drain --no-wait", status=3)
    assert (slurm.settled_state(), slurm.state_of(job)) == (("MIXED+DRAIN", REASON), "RUNNING")
    assert (node.show(FABRIC_MANAGER, "InvocationID"), node.demo_starts()) == (invocation, 1)
    assert guest.nvml.mutations() == []

    slurm.finish()
    slurm.wait_for("IDLE+DRAIN", REASON)
    done = actions(node.apply("restart,drain"))
    in_order = ["stop-unit", "restart-unit", "reset-gpus", "start-unit", "undrain-node"]
    assert [action for action in done if action in in_order] == in_order
    assert (slurm.settled_state(), slurm.state_of(job)) == (("IDLE", ""), "COMPLETED")
    assert (node.demo_starts(), "A=1" in node.environment_of(DEMO)) == (2, True)
    assert node.show(FABRIC_MANAGER, "InvocationID") not in ("", invocation)
    resets = [(each[1], each[3]) for each in guest.nvml.mutations() if each[0] == "reset"]
    assert resets == [(gpu, 0) for gpu in range(GPUS)]
    assert [guest.nvml.fabric(gpu) for gpu in range(GPUS)] == [(FABRIC_COMPLETED, 0)] * GPUS
    assert guest.nvml.layout(0) == BEFORE


@pytest.fixture
def services(guest, node):
    """Writes services that only sleep, each with these lines in its [Unit]."""

    def write(**units):
        for name, lines in units.items():
            text = f"[Unit]\n{lines}\n[Service]\nExecStart=/bin/sleep infinity\n"
            guest.write(f"{UNITS}/lab-{name}.service", text)

    yield write
    # Left as a pattern, lab-*.service would also match the guest's own agent.
    guest.run(
        f"cd {UNITS}; for unit in lab-*.service; do"
        ' if [ -e "$unit" ]; then systemctl stop "$unit"; rm "$unit"; fi; done;'
        " umount /mnt/scratch; rm -rf /mnt/scratch; sed -i '\\|/mnt/scratch|d' /etc/fstab"
    )


def running(guest):
    listed = guest.run("systemctl list-units --plain --no-legend --state=active 'lab-*.service'")
    names = {line.split(".")[0].removeprefix("lab-") for line in listed.stdout.splitlines()}
    return names - {"agent"}


def keep_running(*names):
    return "".join(f'[[unit]]\nname = "lab-{name}"\nstate = "running"\n' for name in names)


def test_what_systemd_would_stop_along_with_a_step_is_shown_and_needs_consent(
    guest, node, services
):
    services(
        new="Conflicts=lab-old.service",
        old="",
        writer="BindsTo=mnt-scratch.mount\nAfter=mnt-scratch.mount",
    )
    guest.run(
        "mkdir -p /mnt/scratch; echo 'tmpfs /mnt/scratch tmpfs defaults 0 0' >>/etc/fstab;"
        " systemctl daemon-reload; systemctl start lab-old lab-writer"
    )
    unmounted = '[[mount]]\npath = "/mnt/scratch"\nstate = "absent"\n'
    node.configure(keep_running("new") + unmounted)
    blocked = {each["resource"]: each for each in node.apply(status=3)["blocked"]}
    assert "lab-old.service" in blocked["unit[lab-new.service]"]["reason"]
    assert "lab-writer.service" in blocked["mount[/mnt/scratch]"]["reason"]
    assert {each["fix"] for each in blocked.values()} == {"apply with --allow restart"}
    assert running(guest) == {"old", "writer"}

    reasons = " ".join(step["reason"] for step in node.apply("restart")["steps"])
    assert "stops lab-old.service" in reasons
    assert "stops lab-writer.service" in reasons
    guest.wait_for(lambda: running(guest) == {"new"})

    node.configure(keep_running("new", "old") + unmounted)
    result = node.apply("restart", status=3)
    assert "they would undo each other" in result["blocked"][0]["fix"]
    assert (actions(result), running(guest)) == ([], {"new"})


def test_a_start_goes_through_a_running_unit_only_to_units_that_ask_for_each_other(
    guest, node, services
):
    services(
        top="Requires=lab-base.service",
        base="Wants=lab-alone.service lab-ping.service",
        alone="Conflicts=lab-spared.service",
        ping="Requires=lab-pong.service\nConflicts=lab-displaced.service",
        pong="BindsTo=lab-ping.service",
        spared="",
        displaced="",
    )
    guest.run("systemctl start --job-mode=ignore-dependencies lab-{base,spared,displaced}")
    node.configure(keep_running("top"))
    [blocked] = node.gpud("plan")["blocked"]
    assert "also stops lab-displaced.service)" in blocked["reason"]
    guest.run("systemctl start lab-top")
    guest.wait_for(lambda: running(guest) == {"top", "base", "ping", "pong", "spared"})


def test_a_stop_goes_through_an_inactive_unit_only_to_units_that_hold_each_other(
    guest, node, services
):
    services(
        base="",
        done="Requires=lab-base.service",
        alone="Requires=lab-done.service",
        ping="Requires=lab-done.service lab-pong.service",
        pong="PartOf=lab-ping.service",
        above="Requires=lab-ping.service",
    )
    everything = {"base", "alone", "ping", "pong", "above"}
    guest.run("systemctl start --job-mode=ignore-dependencies lab-{base,alone,ping,pong,above}")
    before = node.show("lab-ping.service", "InvocationID")
    guest.run("systemctl restart lab-base")
    assert (running(guest), node.show("lab-ping.service", "InvocationID")) == (everything, before)

    node.configure('[[unit]]\nname = "lab-base"\nstate = "stopped"\n')
    [step] = node.apply("restart")["steps"]
    guest.wait_for(lambda: running(guest) == {"alone"})
    assert "also stops lab-above.service, lab-ping.service, lab-pong.service" in step["reason"]

    # The stop of a rival that does not run, asked for by a start that is dropped, still gets there.
    services(top="Requires=lab-base.service", base="Wants=lab-new.service")
    services(new="Conflicts=lab-done.service", done="")
    guest.run(
        "systemctl daemon-reload;"
        " systemctl start --job-mode=ignore-dependencies lab-{base,ping,pong,above}"
    )
    node.configure(keep_running("top"))
    [step] = node.apply("restart")["steps"]
    guest.wait_for(lambda: running(guest) == {"top", "base", "alone"})
    assert "also stops lab-above.service, lab-ping.service, lab-pong.service" in step["reason"]


def test_an_automount_is_not_stopped_over_files_that_are_only_in_memory(guest, node, services):
    guest.run(
        "mkdir -p /mnt/scratch; echo 'tmpfs /mnt/scratch tmpfs x-systemd.automount' >>/etc/fstab;"
        " systemctl daemon-reload; systemctl start mnt-scratch.automount; touch /mnt/scratch/batch"
    )
    node.configure('[[unit]]\nname = "mnt-scratch.automount"\nstate = "stopped"\n')
    [blocked] = node.apply("restart", status=3)["blocked"]
    assert "only in memory, such as /mnt/scratch/batch" in blocked["reason"]
    guest.run("rm /mnt/scratch/batch")
    [step] = node.apply("restart")["steps"]
    assert "the mount on /mnt/scratch" in step["disrupts"]["targets"]
    assert "/mnt/scratch" not in guest.read("/proc/1/mounts")
