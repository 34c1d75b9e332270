"""A simulated node with the lab's disks and servers."""

from gpud.core import summary
from gpud.sim import dgx_os, iscsi, mounts
from tests.support.node import Node

from .scenarios import SECRET, SECRET_FILE, TCP_TARGET

FSTAB = "/etc/fstab"


class StorageNode(Node):
    def __init__(self, state=None):
        super().__init__(state=state, name="dgx-lab")
        self.storage = self.state.storage
        if state is None:
            dgx_os.add_storage(self.machine)
            self.machine.put_file(SECRET_FILE, f"{SECRET}\n", 0o600)
            iscsi.target_of(self.state, TCP_TARGET).chap = ["dgx", SECRET]

    def by_hand(self, *argv):
        length = len(self.machine.journal)
        answer = self.host.run(argv, 1)
        del self.machine.journal[length:]
        assert answer.status == 0, answer

    def mount_by_hand(self, source, path, kind="nfs", options="rw"):
        self.by_hand("mount", "-t", kind, "-o", options, "--source", source, "--target", path)

    def log_in_by_hand(self, target, portal, automatic=False):
        node = "iscsiadm", "-m", "node", "-T", target, "-p", portal, "-I", "default"
        self.by_hand(*node, "-o", "new")
        if automatic:
            self.by_hand(*node, "-o", "update", "-n", "node.startup", "-v", "automatic")
        self.by_hand(*node, "--login")

    def add_to_fstab(self, text):
        self.machine.put_file(FSTAB, self.fstab + text)
        self.systemctl("daemon-reload")

    @property
    def fstab(self):
        return self.machine.text(FSTAB)

    def mount_at(self, path):
        found = mounts.holder(self.state, path)
        return found if found.path == path else None

    def options_at(self, path):
        found = self.mount_at(path)
        return {*found.flags, *self.storage.superblocks[found.device][1:]}

    def open_file(self, path, name="train.py"):
        process = self.machine.spawn(name, "alice")
        process.paths = [path]
        return process

    def result_of(self, body, allow=""):
        return summary.of_outcome(self.apply(body, allow=filter(None, allow.split(","))))
