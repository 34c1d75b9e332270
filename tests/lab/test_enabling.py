"""Enabling and disabling, where Debian's update-rc.d would reload systemd."""

import pytest

from .node import DEMO, actions

pytestmark = pytest.mark.guests("debian12", "debian13")

SCRIPT = """\
#!/bin/sh
### BEGIN INIT INFO
# Provides: {}
# Default-Start: 2 3 4 5
# Default-Stop: 0 1 6
### END INIT INFO
"""
BOTH, SCRIPT_ONLY = "demo", "legacy"


def entries(enabled):
    return "".join(
        f'[[unit]]\nname = "{name}"\nenabled = {enabled}\n' for name in (BOTH, SCRIPT_ONLY)
    )


def rc_links(guest):
    return guest.run(f"cd /etc/rc5.d; ls *{BOTH} *{SCRIPT_ONLY}").stdout.split()


@pytest.fixture
def scripts(guest, node):
    for name in (BOTH, SCRIPT_ONLY):
        guest.write(f"/etc/init.d/{name}", SCRIPT.format(name), 0o755)
    node.add_demo()
    guest.run("systemctl daemon-reload")
    yield
    guest.run(f"rm -f /etc/{{init.d/,rc?.d/???}}{{{BOTH},{SCRIPT_ONLY}}}")


def test_units_with_init_scripts_change_without_a_reload(guest, node, scripts):
    node.mark_journal()
    node.configure(entries("true"))
    assert actions(node.apply()) == ["enable-unit"] * 2
    assert rc_links(guest) == [f"S01{BOTH}", f"S01{SCRIPT_ONLY}"]
    guest.run(f"test -L /etc/systemd/system/multi-user.target.wants/{DEMO}")
    node.configure(entries("false"))
    assert actions(node.apply()) == ["disable-unit"] * 2
    assert rc_links(guest) == [f"K01{BOTH}", f"K01{SCRIPT_ONLY}"]
    assert node.reloads() == 0

    guest.run(f"systemctl enable --no-reload {DEMO}")
    assert node.reloads() == 2
