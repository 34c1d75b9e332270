"""[[sysctl]] against a real kernel and systemd-sysctl."""

import posixpath

import pytest

from tests.sysctl.support import ETC, KEY, LIB, LOCAL, PATH, RIVALS, RUN, sysctl

SYSTEMD_SYSCTL = "/lib/systemd/systemd-sysctl"
both = pytest.mark.guests("debian12", "debian13")


@pytest.fixture(autouse=True)
def _no_files_left(guest):
    yield
    guest.run(f"rm -f {ETC}/*-gpud-* {ETC}/95-t.conf")


def live(guest, *paths):
    return guest.run(f"cd /proc/sys; cat {' '.join(paths)}").stdout.splitlines()


def test_values_are_set_rounded_refused_overridden_and_put_back(guest, node):
    paths = "vm/swappiness", "fs/pipe-max-size", "net/ipv4/tcp_rmem", "vm/dirty_ratio"
    before = live(guest, *paths)
    guest.write(f"{ETC}/95-t.conf", "\n-vm/swappiness=30\n")
    values = {"vm.swappiness": "0xa", "fs.pipe-max-size": 100000, "vm.dirty_bytes": 1 << 28}
    node.configure(sysctl({**values, "net.ipv4.tcp_rmem": [8192, -1, 5]}))
    left = node.apply(status=1)
    said = {each["resource"]: each["reason"] for each in left["blocked"]}
    assert "Invalid argument" in said.pop("sysctl[net.ipv4.tcp_rmem]")
    assert said.pop("sysctl[vm.swappiness]").startswith(f"{ETC}/95-t.conf:2 is read later")
    assert (said, live(guest, *paths)) == ({}, ["10", "131072", before[2], "0"])
    assert "makes 131072 of 100000" in left["warnings"][0]

    guest.run(f"echo 4096 >/proc/sys/fs/pipe-max-size; {SYSTEMD_SYSCTL}")
    assert live(guest, *paths) == ["30", "131072", before[2], "0"]
    guest.run(f"rm {ETC}/95-t.conf; {SYSTEMD_SYSCTL}")
    node.configure("")
    node.apply("prune")
    assert (live(guest, *paths), guest.run(f"ls {ETC}").stdout.count("gpud")) == (before, 0)


@both
def test_a_file_is_reported_exactly_if_systemd_lets_it_win(guest, node):
    guest.run(f"mkdir -p /run/kept {RUN} {LOCAL} {LIB}")
    guest.run(f"mv /etc/sysctl.conf {ETC}/99-sysctl.conf /run/kept", check=False)
    node.configure(sysctl({KEY: 1}))
    node.apply()
    reported, lost = {}, set()
    try:
        for case, (files, _) in RIVALS.items():
            for path, text in files.items():
                if text.startswith("->"):
                    guest.run(f"ln -s {text[2:]} {path}")
                else:
                    guest.write(path, text)
            said = guest.run_gpud("plan").stdout
            reported[case] = " ".join(said.split()).partition(" is read later")
            guest.run(f"echo 0 >/proc/sys/{PATH}; {SYSTEMD_SYSCTL}", check=False)
            lost |= {case} if live(guest, PATH) != ["1"] else set()
            guest.run(f"rm {' '.join(files)}")
    finally:
        for path in ("/etc/sysctl.conf", f"{ETC}/99-sysctl.conf"):
            guest.run(f"mv /run/kept/{posixpath.basename(path)} {path}", check=False)
        guest.run(f"echo 0 >/proc/sys/{PATH}")
    culprits = {case: culprit for case, (_, culprit) in RIVALS.items() if culprit}
    assert lost == culprits.keys() == {case for case in RIVALS if reported[case][1]}
    assert [case for case in culprits if not reported[case][0].endswith(culprits[case])] == []


@both
def test_a_boot_sets_every_value_and_a_rollback_puts_them_back(guest, node):
    wanted = {
        "kernel/core_pattern": ("|/bin/true  %p #1", "|/bin/true  %p #1"),
        "kernel/printk": ([3, 4], "3\t4\t1\t7"),
        "net/bridge/bridge-nf-call-arptables": (False, "0"),
        "net/ipv4/ip_local_reserved_ports": ([9000, "7000-7001", 7002], "7000-7002,9000"),
        "net/ipv4/neigh/lo/retrans_time_ms": (1001, "1004"),
        "net/ipv6/conf/all/forwarding": (True, "1"),
        "net/ipv6/conf/lo/forwarding": (0, "0"),
        "vm/swappiness": ("012", "10"),
    }
    guest.run("modprobe -r br_netfilter")
    others = [path for path in wanted if "bridge" not in path]
    before = live(guest, *others)
    node.configure("")
    node.apply()
    module = '[[kernel_module]]\nname = "br_netfilter"\n'
    node.configure(sysctl({path: typed for path, (typed, _) in wanted.items()}) + module)
    node.apply("restart")
    assert live(guest, *wanted) == [shown for _, shown in wanted.values()]
    assert guest.reboot() == "running"
    assert live(guest, *wanted) == [shown for _, shown in wanted.values()]
    assert node.gpud("plan")["converged"]
    node.gpud("rollback --yes --allow restart")
    assert live(guest, *others) == before


def test_an_interface_with_a_dot_is_set_when_it_appears(guest, node):
    add, path = "ip link add Dv.100 type dummy; udevadm settle", "net/ipv4/conf/Dv.100/arp_ignore"
    guest.run(add)
    try:
        node.configure("[sysctl.values]\nnet.ipv4.conf.Dv.100.arp_ignore = 2")
        node.apply()
        assert live(guest, path) == ["2"]
        guest.run(f"ip link del Dv.100; {add}")
        assert live(guest, path) == ["2"]
    finally:
        guest.run("ip link del Dv.100")
