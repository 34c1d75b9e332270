"""[[sysctl]] as people type it."""

import pytest

from gpud.config.problems import ConfigError
from gpud.kinds.os.sysctl.spec import SysctlEntry
from tests.services.test_file import file
from tests.support.node import Node, parse
from tests.sysctl.support import sysctl

VLAN = "net.ipv4.conf.bond0/100.arp_ignore"


def errors(body):
    with pytest.raises(ConfigError) as caught:
        parse(body)
    return [*map(str, caught.value.problems)]


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("vm.swappiness = 0x10", "vm.swappiness", "16"),
        ('" VM.Swappiness" = " 10 "', "vm.swappiness", "10"),
        ('"/proc/sys/vm/swappiness" = 10.0', "vm.swappiness", "10"),
        ("kernel = { numa_balancing = false }", "kernel.numa_balancing", "0"),
        ('kernel.numa_balancing = "On"', "kernel.numa_balancing", "1"),
        ('kernel.printk_devkmsg = "on"', "kernel.printk_devkmsg", "on"),
        ('kernel.core_pattern = "|/bin/a  %p 09"', "kernel.core_pattern", "|/bin/a  %p 09"),
        ('net.ipv4.tcp_rmem = [1, "2\\t 3"]', "net.ipv4.tcp_rmem", "1 2 3"),
        ('net.ipv4.conf."bond0.100".arp_ignore = 1', VLAN, "1"),
        ("net.ipv4.conf.bond0.100.arp_ignore = 1", VLAN, "1"),
        ('"net/ipv4/conf/bond0.100/arp_ignore" = 1', VLAN, "1"),
        (f'"{VLAN}" = 1', VLAN, "1"),
        ("Net.IPv4.conf.enP5p1s0.RP_filter = 2", "net.ipv4.conf.enP5p1s0.rp_filter", "2"),
        ("net.ipv4.conf.ALL.rp_filter = 2", "net.ipv4.conf.all.rp_filter", "2"),
    ],
)
def test_spellings(line, key, value):
    [entry] = parse(f"[sysctl.values]\n{line}\n").desired("dgx01").of(SysctlEntry)
    assert entry.values == {key: value}


def test_each_mistake_is_told_at_its_line():
    mistakes = {
        "swappiness = 1": "not the name of a key",
        '"vm/../../etc/x" = 1': "not the name of a key",
        '"net.ipv4.conf...." = 1': "not the name of a key",
        '"net/ipv4/conf/../x" = 1': "not the name of a key",
        '"net.ipv4.conf.*.rp_filter" = 1': "no patterns",
        '"-vm.swappiness" = 1': "remove the `-`",
        'kernel.core_pattern = "core\\nvm.swappiness = 1"': "one line",
        f'kernel.domainname = "{"x" * 5000}"': "shorten it",
        "vm.a = 0.5": "no fractions",
        "vm.b = inf": "write a number",
        "vm.c = [[1]]": "write a number",
        "vm.d = {}": "write a number",
        'vm.e = "08"': "octal",
        "vm.drop_caches = 3": "an action",
        "kernel.modules_disabled = true": "no module could be loaded",
        "kernel.yama.ptrace_scope = 4": "from 0 to 3",
        'kernel.hostname = "a"': "hostnamectl",
        'net.ipv4.tcp_fastopen_key = "abc"': "a secret",
    }
    told = errors("[sysctl.values]\n" + "\n".join(mistakes))
    assert len(told) == len(mistakes)
    for number, (message, expected) in enumerate(zip(told, mistakes.values(), strict=True), 3):
        assert message.startswith(f"cluster.toml:{number}: [[sysctl]] values.")
        assert expected in message


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('[[sysctl]]\nvalues = "vm.swappiness=1"', "is not a table"),
        (sysctl({"vm.a\nvm.b": 1}), "not the name of a key"),
        (sysctl({"vm.swappiness": 1, "vm/swappiness": 1}), "given twice"),
        (sysctl({"vm.dirty_bytes": 9000, "vm.dirty_ratio": 1}), "changes vm.dirty_bytes along"),
        (sysctl({"vm.swappiness": 1}) + sysctl({"VM/swappiness": 2}), "both claim vm.swappiness"),
        (
            sysctl({"net.ipv4.ip_forward": 1}) + sysctl({"net.ipv4.conf.all.forwarding": 0}),
            "both claim net.ipv4.ip_forward or",
        ),
        (
            sysctl({"vm.swappiness": 1}) + file("/etc/sysctl.d/90-gpud-vm.swappiness.conf", ""),
            "both claim /etc/sysctl.d/90-gpud-vm.swappiness.conf",
        ),
    ],
)
def test_contradictions(body, expected):
    [message] = errors(body)
    assert expected in message


def test_a_leading_zero_is_octal_with_a_warning():
    [warning] = parse(sysctl({"vm.swappiness": "010", "kernel.panic": "07"})).warnings
    assert "the 010 of vm.swappiness as octal, which is 8" in warning.message


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("vm.swappiness", 8, "010"),
        ("vm.swappiness", "0X1f", 31),
        ("kernel.panic", -1, "-01"),
        ("net.ipv4.tcp_rmem", "4096\t 8192  0x4000", [4096, 8192, 16384]),
        ("net.ipv4.ip_local_reserved_ports", [9, 7, "8", 20], "20, 7-9"),
        ("kernel.numa_balancing", False, 0),
    ],
)
def test_another_spelling_of_a_value_changes_nothing(key, first, second):
    node = Node()
    assert node.converge(sysctl({key: first}))
    assert not node.plan(sysctl({key: first})).warnings
    assert node.converge(sysctl({key.replace(".", "/"): second})) == []
