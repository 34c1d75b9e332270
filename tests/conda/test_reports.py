"""What has gone wrong for users of conda and pip, most of it with the real tools."""

import os
import pwd

import pytest

from gpud.config.problems import ConfigError
from gpud.sim import env_packages
from gpud.sim.env_packages import Release
from tests.conda import artefacts
from tests.conda.artefacts import PYTHON
from tests.conda.support import PREFIX, Files, current, entry, serving
from tests.support.node import actions, only_blocker, parse


def test_two_versions_on_record_are_damage_even_though_both_would_do(node):
    body = entry(python="3.10", packages=["six"])
    node.converge(body)
    env_packages.put_dist(node.machine, current(node), Release("six", "1.15.0"), "by hand")
    [build, _] = node.converge(body)
    assert build.reason == "six is installed twice, as 1.15.0 and 1.17.0"
    assert [r.version for r in env_packages.installed(node.machine, current(node))].count(
        "1.15.0"
    ) == 0
    assert node.converge(body) == []


def test_a_dependency_cannot_replace_the_vendors_torch(scratch):
    vendor = artefacts.wheel(scratch.folder / "whl", "torch-1.13.1+dtk2310-py3-none-any.whl")
    artefacts.publish(scratch.index, "torch", "2.4.0")
    artefacts.publish(scratch.index, "trainer", "1.0", ["torch>=2"])
    why = only_blocker(scratch.apply(python=PYTHON, wheels=[vendor], pip=["trainer"]))
    assert why.failed
    assert "trainer 1.0 depends on torch>=2" in why.reason
    assert not scratch.prefix.is_symlink()


def test_a_failed_pip_stage_publishes_nothing_and_the_next_run_recovers(scratch):
    keys = {"python": PYTHON, "pip": ["latecomer"], "verify": "import latecomer"}
    why = only_blocker(scratch.apply(**keys))
    assert "the build failed while running pip: Could not find a version" in why.reason
    assert (scratch.prefix.is_symlink(), scratch.generations()) == (False, [])
    artefacts.publish(scratch.index, "latecomer", "1.0")
    scratch.converge(**keys)
    assert scratch.python("-c", "import latecomer as it; print(it.__version__)") == "1.0"


def test_a_mended_env_comes_from_the_declaration_and_looking_changes_nothing(scratch):
    scratch.channel.add_project("pandas", "1.0")
    keys = {"python": PYTHON, "packages": ["pandas"]}
    old = scratch.converge(**keys)
    # An edit in place reaches the cache through its hard link.
    with (old / scratch.channel.site / "pandas/__init__.py").open("r+") as file:
        file.write("__version__ = '6.6'")
    newer = artefacts.publish(scratch.index, "pandas", "2.0")
    scratch.python("-m", "pip", "--isolated", "install", "--no-index", newer)
    scratch.channel.add_project("pandas", "1.5")

    before = {path: path.lstat().st_mtime_ns for path in scratch.folder.rglob("*")}
    assert scratch.plan(**keys).steps[0].reason == "conda's pandas 1.0 was replaced by 2.0"
    assert {path: path.lstat().st_mtime_ns for path in scratch.folder.rglob("*")} == before

    assert scratch.converge(**keys) != old
    assert scratch.python("-c", "import pandas; print(pandas.__version__)") == "1.0"
    assert scratch.plan(**keys).converged


def test_the_cache_is_never_on_a_share(shared):
    shared.store.folder = "/data/home/.local/state/gpud-reconcile"
    shared.converge(entry(python="3.10"))
    assert shared.host.stat("/var/tmp/gpud-cache-0").mode == 0o700
    why = only_blocker(shared.plan(entry(python="3.11", cache="/data/cache")))
    assert "on a network filesystem" in why.reason


def test_channels_with_terms_are_never_used_unasked():
    with pytest.raises(ConfigError) as error:
        parse(entry(python="3.10", channels=["conda-forge", "defaults"]))
    assert "whose terms gpud does not accept for you" in str(error.value.problems[0])


def test_a_channel_that_refuses_is_named_and_not_asked_again_unattended(scratch):
    class Refusing(Files):
        def send_head(self):
            self.send_error(403)

    with serving(scratch.folder, Refusing) as server:
        keys = {"python": PYTHON, "channels": [f"{server.url}/main"]}
        why = only_blocker(scratch.apply(**keys))
        assert f"{server.url}/main/ refuses access (403 Forbidden)" in why.reason
        assert "gpud accepts no terms for you" in why.fix
        assert only_blocker(scratch.reconciler(keys, trigger="daemon").plan()) == why


def test_the_owners_own_packages_are_reported_when_they_hide_the_envs(node):
    body = entry(python="3.10", packages=["numpy"], owner="mlops")
    for folder in ("3.10/site-packages/numpy-1.0", "3.11/site-packages/pip-1.0"):
        node.machine.put_file(f"/home/mlops/.local/lib/python{folder}.dist-info/METADATA", "")
    assert actions(node.converge(body)) == ["build-env", "switch-env"]
    assert node.plan(body).warnings == (
        f"conda[{PREFIX}]: /home/mlops/.local/lib/python3.10/site-packages hides its numpy from "
        "mlops; set PYTHONNOUSERSITE=1 in jobs",
    )
    assert "export PYTHONNOUSERSITE=1" in node.host.read_text(f"{PREFIX}/activate.sh")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as others")
def test_each_owner_has_a_cache_and_root_owns_nothing_in_it(scratch):
    script = 'id -un >"$PREFIX/linked-by"\n'
    scratch.channel.add("tool", "1.0", {"bin/tool": "", "bin/.tool-post-link.sh": script})
    for name in ("nobody", "daemon"):
        scratch.prefix = scratch.folder / "envs" / name
        env, uid = scratch.converge(packages=["tool"], owner=name), pwd.getpwnam(name).pw_uid
        cache = scratch.state / f"envs/gpud-cache-{uid}"
        assert (env / "linked-by").read_text() == f"{name}\n"
        assert (cache / "pkgs/tool-1.0-0/bin/tool").exists()
        assert {path.lstat().st_uid for top in (env, cache) for path in top.rglob("*")} == {uid}
