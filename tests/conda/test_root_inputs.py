"""What root builds from, or runs, must be root's alone to write."""

import os

import pytest

from gpud.host.errors import HostError
from gpud.kinds.data.conda import root_inputs
from tests.conda import artefacts
from tests.conda.support import (
    PREFIX,
    WHEEL,
    entry,
    generations,
    put_foreign_env,
    put_wheel,
    versions,
)
from tests.support.node import only_blocker

YML = "/srv/specs/environment.yml"
LOCK = "/srv/specs/env.lock"
PACKAGE = "/srv/mirror/linux-64/python-3.10.14-0.conda"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root's builds are checked")


@pytest.fixture
def node(node):
    node.machine.put_file(YML, "dependencies: [python=3.10]\n")
    node.machine.put_file(LOCK, f"@EXPLICIT\nfile://{PACKAGE}\n")
    node.machine.put_file(PACKAGE, "")
    node.machine.put_file("/srv/simple/tqdm/index.html", '<a href="../../whl/t.whl#sha256=0">')
    for path in ("/srv/whl/t.whl", "/srv/src/tool/setup.py", "/srv/cache/x", "/opt/envs/x"):
        node.machine.put_file(path, "")
    put_wheel(node)
    return node


@pytest.mark.parametrize("change", [("uid", 1000), ("mode", 0o777)], ids=["owned", "writable"])
@pytest.mark.parametrize(
    ("keys", "place"),
    [
        ({"environment": YML}, YML),
        ({"environment": YML, "owner": "root"}, "/srv/specs"),
        ({"lock": LOCK}, LOCK),
        ({"lock": LOCK}, PACKAGE),
        ({"python": "3.10", "wheels": "/public/whl"}, WHEEL),
        ({"python": "3.10", "wheels": WHEEL}, "/public"),
        ({"python": "3.10", "channels": "/srv/mirror"}, "/srv/mirror"),
        ({"python": "3.10", "channels": "file:///srv/mirror"}, "/srv/mirror/linux-64"),
        ({"python": "3.10", "pip": "tqdm", "index_url": "file:///srv/simple"}, "/srv/simple/tqdm"),
        ({"python": "3.10", "pip": "tqdm", "index_url": "file:///srv/simple"}, "/srv/whl/t.whl"),
        ({"python": "3.10", "pip": "tool @ file:///srv/src/tool"}, "/srv/src/tool/setup.py"),
        ({"python": "3.10", "pip": "tool @ git+file:///srv/src/tool@v1"}, "/srv/src/tool"),
        ({"python": "3.10", "cache": "/srv/cache"}, "/srv/cache"),
        ({"python": "3.10"}, "/opt/envs"),
    ],
)
def test_root_builds_nothing_that_others_can_choose(node, keys, place, change):
    setattr(node.state.files[place], *change)
    why = only_blocker(node.apply(entry(**keys), trigger="daemon").remaining)
    assert f"others can write {place}, " in why.reason
    assert "set `owner`" in why.fix
    assert generations(node) == []


def test_a_users_edit_is_not_built_by_root_but_may_be_by_an_owner(node):
    node.converge(entry(environment=YML))
    node.state.files[YML].uid = 1000
    assert node.plan(entry(environment=YML)).converged
    node.state.files[YML].content = "dependencies: [python=3.10, six]\n"
    assert "others can write" in only_blocker(node.plan(entry(environment=YML))).reason
    assert "six" not in versions(node)
    node.converge(entry("/opt/envs/own", environment=YML, owner="alice"))
    assert "six" in versions(node, "/opt/envs/own")


def test_a_wheel_that_changes_hands_after_the_plan_is_not_installed(node):
    [build, _] = node.plan(entry(python="3.10", wheels=WHEEL)).steps
    node.state.files[WHEEL].uid = 1000
    build.effect.run(node.host)
    assert generations(node) == []
    assert f"others can write {WHEEL}" in node.machine.text(build.effect.launch.files.journal)


def test_root_does_not_verify_an_env_with_a_file_that_others_can_write(node):
    put_foreign_env(node)
    node.machine.put_file(f"{PREFIX}/lib/python3.10/site-packages/x.pth", "", 0o666)
    left = node.apply(entry(python="3.10", verify="import six")).remaining
    assert "others can write" in only_blocker(left).reason


def test_root_loads_no_module_from_a_folder_that_others_can_write(node):
    node.machine.put_file("/opt/modulefiles/cuda/.modulerc", "", 0o666)
    keys = {"python": "3.10", "verify": "pass", "modules": ["cuda/12.4"]}
    why = only_blocker(node.apply(entry(**keys)).remaining)
    assert "others can write /opt/modulefiles/cuda/.modulerc" in why.reason
    node.converge(entry("/opt/envs/own", **keys, owner="alice"))


def test_a_source_that_anyone_could_still_make_is_not_used(node):
    node.machine.put_file("/tmp", None, 0o1777)
    with pytest.raises(HostError, match="there is no /tmp/channel"):
        root_inputs.check_channels(node.host, ["file:///tmp/channel"])


@needs_root
def test_with_the_real_tools(scratch):
    wheel = artefacts.wheel(scratch.folder, "tool-1.0-py3-none-any.whl")
    wheel.chmod(0o666)
    assert (
        f"others can write {wheel}"
        in only_blocker(scratch.plan(python=artefacts.PYTHON, wheels=str(wheel))).reason
    )
    [package] = (scratch.folder / "channel").glob("*/python-*")
    package.chmod(0o666)
    assert (
        f"others can write {package}" in only_blocker(scratch.apply(python=artefacts.PYTHON)).reason
    )
    assert scratch.generations() == []
