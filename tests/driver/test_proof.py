"""The proof, and the kernel that it is made for."""

import pytest

from gpud.host.base import Completed
from gpud.kinds.gpu.driver import proof
from gpud.sim import driver_modules
from gpud.system.boot import next_kernels
from gpud.system.packages.manager import find_manager
from tests.driver.support import OLD, install, racked
from tests.support.node import Node

_HEADER = """\
if [ "${next_entry}" ] ; then
   set default="${next_entry}"
   set next_entry=
else
   set default="DEFAULT"
fi
function load_video {
  insmod all_video
}
"""
_MENU = """\
menuentry 'DGX OS' --class os $menuentry_id_option 'gnulinux-simple-ab' {
\tlinux\t/boot/vmlinuz-6.8.0-9-nvidia root=UUID=ab ro
}
submenu 'Advanced options' $menuentry_id_option 'gnulinux-advanced-ab' {
\tmenuentry 'With Linux 6.8.0-9' --class os $menuentry_id_option 'gnulinux-9-ab' {
\t\tlinux\t/boot/vmlinuz-6.8.0-9-nvidia root=UUID=ab ro
\t}
\tmenuentry 'With Linux 5.15.0-1' --class os $menuentry_id_option 'gnulinux-1-ab' {
\t\tlinux\t/boot/vmlinuz-5.15.0-1-nvidia root=UUID=ab ro
\t}
}
"""
EARLIER, LATER = KERNELS = ["5.15.0-1-nvidia", "6.8.0-9-nvidia"]


@pytest.mark.parametrize(
    ("default", "saved", "kernels"),
    [
        ("0", "", [LATER]),
        ("0", "next_entry=\n", [LATER]),
        ("1>1", "", [EARLIER]),
        ("Advanced options>With Linux 5.15.0-1", "", [EARLIER]),
        ("${saved_entry}", "", [LATER]),
        ("${saved_entry}", "saved_entry=gnulinux-advanced-ab>gnulinux-1-ab\n", [EARLIER]),
        ("0", "next_entry=1>1\n", [EARLIER]),
        ("With Linux 4.4", "", KERNELS),
        (None, "", KERNELS),
    ],
)
def test_the_next_kernel_is_grubs_choice_or_else_any(default, saved, kernels):
    node = Node()
    for name in (*KERNELS, "0-rescue-ab"):
        node.machine.put_file(f"/boot/vmlinuz-{name}", "")
    if default:
        node.machine.put_file("/boot/grub/grub.cfg", _HEADER.replace("DEFAULT", default) + _MENU)
        node.machine.put_file("/boot/grub/grubenv", f"# GRUB Environment Block\n{saved}####")
    assert next_kernels(node.host) == kernels


def _answering(program, old, new):
    def spoil(node):
        run = node.host.run

        def changed(argv, deadline, **options):
            if argv[0] == program == "lsinitramfs":
                return Completed(0, new)
            answer = run(argv, deadline, **options)
            text = answer.stdout.replace(old, new) if argv[0] == program else answer.stdout
            return Completed(answer.status, text, answer.stderr)

        node.host.run = changed

    return spoil


def _old_initramfs(node):
    node.machine.put_file("/boot/initrd.img-6.8.0", "")
    _answering("lsinitramfs", "", "usr/lib/modules/6.8.0/updates/dkms/nvidia.ko.zst\n")(node)


def _unsigned(node):
    node.state.boot.secure_boot = "enrolled"
    _answering("modinfo", "signer:", "author:")(node)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda node: None, None),
        (_answering("dkms", "installed", "installed (original_module exists)"), None),
        (_answering("dkms", "installed", "installed (Original modules exist)"), None),
        (_answering("dkms", "nvidia/", "nvidia, "), None),
        (_answering("dkms", "nvidia/", "nvidia-srv/"), None),
        (_answering("dkms", "installed", "built"), 'as "built"'),
        (_answering("dkms", "installed", "installed (Differences between x)"), "Differences"),
        (_answering("modinfo", OLD + "\n", "535.1\n"), "has nvidia 535.1"),
        (_answering("modinfo", "6.8.0 SMP", "5.15.0 SMP"), "built for kernel 5.15.0"),
        (_answering("modinfo", "NVIDIA\n", "Dual MIT/GPL\n"), "has the open modules"),
        (_answering("modinfo", ",ib_uverbs", ""), "without the network driver"),
        (lambda node: install(node, "doca-ofed"), "against another network driver"),
        (lambda node: node.state.files.pop(driver_modules.firmware(OLD)), "gsp_ga10x.bin is miss"),
        (lambda node: node.state.packages.update({"libnvidia-nscq": "580.95.05-1"}), "nscq 580"),
        (_old_initramfs, "has an earlier driver"),
        (_unsigned, "nvidia is not signed"),
    ],
)
def test_each_fault_is_found(spoil, said):
    node = racked(in_slurm=False).node
    spoil(node)
    claim = proof.Claim(OLD, "proprietary", peermem=True, since=node.host.now() + 1)
    faults = proof.faults(node.host, find_manager(node.host), claim)
    assert said in faults[0] if said else faults == []
