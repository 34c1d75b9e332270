"""gpud in the guest, as its administrator sees it."""

import json
import re

CONFIG = "/etc/gpud/cluster.toml"
DAEMON = "gpud-reconcile.service"
STATUS = "/run/gpud-reconcile/status.json"
DEMO = "demo.service"
DEMO_DROP_IN = f"/etc/systemd/system/{DEMO}.d/90-gpud.conf"
DEMO_UNIT = """\
[Service]
Type=exec
Environment=VENDOR=1
ExecStartPre=/bin/sh -c 'echo started >>/run/demo-starts'
ExecStart=/bin/sleep infinity

[Install]
WantedBy=multi-user.target
"""


class LabNode:
    def __init__(self, guest):
        self.guest = guest

    def configure(self, body):
        self.guest.write(CONFIG, f"version = 1\n{body}\n")

    def gpud(self, words, status=0):
        done = self.guest.run_gpud(f"{words} --json")
        assert "Traceback" not in done.stderr
        assert done.returncode == status, done.stdout or done.stderr
        return json.loads(done.stdout)

    def apply(self, allow="", status=0):
        return self.gpud("apply --yes" + (f" --allow {allow}" if allow else ""), status)

    def show(self, unit, name):
        return self.guest.run(f"systemctl show --value -p {name} {unit}").stdout.strip()

    def add_demo(self):
        self.guest.write(f"/lib/systemd/system/{DEMO}", DEMO_UNIT)
        self.guest.run(f"systemctl start {DEMO}")

    def demo_starts(self):
        return self.guest.read("/run/demo-starts").count("started")

    def environment_of(self, unit):
        return self.guest.read(f"/proc/{self.show(unit, 'MainPID')}/environ").split("\0")

    def mark_journal(self):
        said = self.guest.run("journalctl --sync; journalctl -q -n 1 --show-cursor").stdout
        self._cursor = said.rpartition("-- cursor: ")[2].strip()

    def journal(self):
        """Since the mark, less what asking for it adds."""
        query = f"journalctl --sync; journalctl -q -o cat --after-cursor '{self._cursor}'"
        said = self.guest.run(query).stdout
        return said.replace("Received client request to sync journal.\n", "")

    def reloads(self):
        """How often systemd has reloaded since the mark."""
        return len(re.findall(r"(?m)^Reloading\.+$", self.journal()))

    def start_daemon(self):
        self.gpud("install")
        self.wait_for_state("in sync")

    def wait_for_state(self, start):
        self.guest.wait_for(lambda: self.show(DAEMON, "StatusText").startswith(start), 120)

    def clean(self):
        self.guest.nvml.clear_faults()
        self.guest.run(
            f"systemctl stop {DAEMON} gpud-restore {DEMO} nvidia-dcgm nvsm meddler 2>/dev/null;"
            f" rm -rf /etc/systemd/system/{{,*.wants/}}{{gpud-*,{DEMO}*,nvidia-mig-manager*}}"
            f" /lib/systemd/system/{DEMO} /{{var/lib,run}}/gpud-reconcile /run/demo-starts"
            " /etc/{gpud,demo*,modules-load.d/gpud-*};"
            " systemctl daemon-reload; systemctl reset-failed"
        )
        self.guest.reset_gpus()


def actions(result):
    return [step["action"] for step in result["steps"]]
