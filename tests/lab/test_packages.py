"""[[package]] with real apt, dpkg and systemd."""

import pytest

from tests.packages.support import package

from .node import actions

UNIT = "t-service.service"
_BUILD = r"""
set -e; mkdir -p /srv/t; cd /srv/t
for version in 1 2; do
    mkdir -p tree/DEBIAN tree/lib/systemd/system tree/etc
    printf '%s\n' 'Package: t-service' "Version: $version" 'Architecture: all' \
        'Maintainer: the lab' 'Description: tiny' >tree/DEBIAN/control
    echo /etc/t-service.conf >tree/DEBIAN/conffiles
    echo "as of $version" >tree/etc/t-service.conf
    printf '%s\n' '[Service]' 'User=t-service' 'ExecStart=/bin/sleep infinity' \
        >tree/lib/systemd/system/t-service.service
    printf '%s\n' '#!/bin/sh -e' 'id t-service >/dev/null 2>&1 || useradd -r t-service' \
        'while [ -e /run/t-slow ]; do touch /run/t-busy; echo still at it; sleep 0.2; done' \
        'echo nearly done; systemctl daemon-reload; systemctl restart t-service.service' \
        >tree/DEBIAN/postinst
    printf '%s\n' '#!/bin/sh -e' '[ "$1" != remove ] || systemctl stop t-service.service' \
        >tree/DEBIAN/prerm
    chmod 755 tree/DEBIAN/p*
    dpkg-deb -Znone --build tree . >/dev/null
done
rm -r tree; dpkg-scanpackages --multiversion . 2>/dev/null | gzip >Packages.gz
"""
_SOURCE = "/etc/apt/sources.list.d/t.list"
_REPOSITORY = f'[[file]]\npath = "{_SOURCE}"\ncontent = "deb [trusted=yes] file:/srv/t ./\\n"\n'
_REST = f"""{_REPOSITORY}
[[file]]
path = "/etc/t-service.conf"
content = "ours\\n"
owner = "t-service"

[[unit]]
name = "{UNIT}"
state = "running"
"""


@pytest.fixture(autouse=True)
def _repository(guest, node):
    guest.run(_BUILD)
    yield
    guest.run(f"rm -rf /srv/t {_SOURCE} /run/t-*; dpkg --purge t-service; userdel t-service; :")


def test_a_service_arrives_with_its_file_and_is_upgraded_even_if_gpud_dies(guest, node):
    node.configure(package("t-service=1") + _REST)
    done = [action for action in actions(node.apply("packages")) if action != "note"]
    assert done == ["write-file", "refresh-lists", "change-packages", "write-file"]
    assert guest.run("stat -c %U /etc/t-service.conf").stdout == "t-service\n"
    first_run = node.show(UNIT, "InvocationID")

    node.configure(package("t-service=2") + _REST)
    [blocked] = node.gpud("plan --allow packages")["blocked"]
    assert f"its scripts may restart {UNIT}" in blocked["reason"]
    assert blocked["fix"] == "apply with --allow restart"

    guest.run(
        "touch /run/t-slow; /opt/gpud/bin/gpud apply --yes --allow packages,restart &>/dev/null &"
        " until [ -e /run/t-busy ]; do kill -0 $! || exit; sleep 0.2; done;"
        " kill -9 $!; sleep 1; rm /run/t-slow",
        timeout=400,
    )
    guest.wait_for("! pgrep -x apt-get", 120)
    state = guest.run("dpkg-query -W -f '${Version} ${db:Status-Status}' t-service").stdout
    assert (state, guest.read("/etc/t-service.conf")) == ("2 installed", "ours\n")
    assert node.show(UNIT, "InvocationID") not in ("", first_run)
    assert actions(node.apply("packages")) == []
