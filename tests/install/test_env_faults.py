"""Real builds at their edges: killed, starved, cut off. Too slow for `make test`, but offline."""

import base64
import json
import os
import signal
import ssl
import subprocess
import time
from contextlib import suppress

import pytest

from tests.conda import artefacts
from tests.conda.artefacts import PLACEHOLDER, PYTHON
from tests.conda.conftest import scratch  # noqa: F401
from tests.conda.support import Files, entry, serving
from tests.support.command import Gpud, eventually
from tests.support.node import only_blocker

# Holds an env's Python while its command line has the word that the gate's file holds.
GATE = """
import os, sys, time
def wait(word):
    while os.path.exists(gate := {folder!r} + "/gate-" + word):
        open({folder!r} + "/reached", "w").close()
        time.sleep(0.02)
if "install" in sys.orig_argv:
    wait("pip")
if "check" in sys.orig_argv and os.path.exists(os.path.dirname(__file__) + "/extra"):
    wait("check")
"""
# Reading a pipe among conda's records holds the build's last look at its work.
VERIFY = """
import os, sys, sitecustomize as gate
gate.wait("verify")
if os.path.exists({folder!r} + "/gate-finish"):
    os.mkfifo(sys.prefix + "/conda-meta/pipe.json")
    open({folder!r} + "/reached", "w").close()
"""
STAGES = {
    "repodata": "solving",
    "tar.bz2": "installing conda packages",
    "link": "installing conda packages",
    "pip": "running pip",
    "check": "running pip check",
    "verify": "verifying",
    "finish": "finishing",
}


@pytest.fixture
def site(scratch):  # noqa: F811
    scratch.channel.add_project("old", "1.0")
    scratch.gpud = Gpud(scratch.folder, {"PATH": os.environ["PATH"]})
    return scratch


def build_old(site):
    site.gpud.write(site.entry(python=PYTHON, packages=["old"]))
    site.gpud.run("apply", "--yes")
    return site.prefix.resolve()


def assert_old_works(site, old):
    assert site.prefix.resolve() == old
    assert site.python("-c", "import old; print(old.__version__)") == "1.0"


def journal(site):
    said = {}
    for line in next(site.state.glob("envs/*/build.jsonl")).read_text().splitlines():
        with suppress(ValueError):
            said |= json.loads(line)
    return said


def test_kill_9_at_each_stage_of_a_rebuild(site):
    folder, gpud = site.folder, site.gpud

    class Gated(Files):
        def send_head(self):
            while any(word in self.path and (folder / f"gate-{word}").exists() for word in STAGES):
                (folder / "reached").touch()
                time.sleep(0.02)
            return super().send_head()

    def start_and_hold(word):
        (folder / "reached").unlink(missing_ok=True)
        (folder / f"gate-{word}").touch()
        apply = gpud.start("apply", "--yes")
        eventually(lambda: (folder / "reached").exists() or apply.poll() is not None, 300)
        assert apply.poll() is None, apply.communicate()
        eventually(lambda: journal(site)["stage"].startswith(STAGES[word]))
        return apply

    old = build_old(site)
    post_link = f"while [ -e {folder}/gate-link ]; do touch {folder}/reached; sleep 0.02; done\n"
    files = {
        f"{site.channel.site}/sitecustomize.py": GATE.format(folder=str(folder)),
        "bin/.gate-post-link.sh": post_link,
    }
    site.channel.add("gate", "1.0", files)
    artefacts.publish(site.index, "extra", "1.0")
    with serving(site.channel.folder, Gated) as server:
        keys = {"channels": server.url, "packages": ["old", "gate"], "pip": "extra"}
        gpud.write(site.entry(python=PYTHON, verify=VERIFY.format(folder=str(folder)), **keys))
        for word, stage in STAGES.items():
            apply = start_and_hold(word)
            os.killpg(journal(site)["pid"], signal.SIGKILL)
            stdout, _ = apply.communicate(timeout=120)
            (folder / f"gate-{word}").unlink()
            assert apply.returncode == 1
            assert f"failed: the build was killed while {stage}" in stdout
            assert_old_works(site, old)

        # Killing gpud itself leaves the build running, and publishes nothing.
        apply = start_and_hold("verify")
        apply.kill()
        apply.communicate()
        assert "the build is verifying" in gpud.run("apply", "--yes", "--no-wait", status=3).stdout
        (folder / "gate-verify").unlink()
        eventually(lambda: "ended" in journal(site))
        assert_old_works(site, old)
    assert [step["action"] for step in gpud.json("apply", "--yes")["steps"]] == ["switch-env"]
    assert site.python("-c", "import extra; print(extra.__version__)") == "1.0"
    assert site.generations() == [old.name, site.prefix.resolve().name]


def test_an_unsolvable_spec_and_a_dead_channel(site):
    old = build_old(site)
    site.gpud.write(site.entry(python=PYTHON, packages=["old>=2"]))
    said = site.gpud.run("apply", "--yes", status=1).stdout
    assert "no set of packages fits" in said
    assert "old >=2" in said
    assert_old_works(site, old)

    site.channel.add_project("old", "2.0")
    with serving(site.channel.folder) as server:
        # Its port stays taken, so that nothing else can answer there.
        server.RequestHandlerClass = lambda *connection: None
        site.gpud.write(site.entry(python=PYTHON, packages=["old>=2"], channels=server.url))
        assert f"cannot read {server.url}/" in site.gpud.run("apply", "--yes", status=1).stdout
        assert_old_works(site, old)
        server.RequestHandlerClass = lambda *connection: Files(
            *connection, directory=site.channel.folder
        )
        site.gpud.run("apply", "--yes")
    assert site.python("-c", "import old; print(old.__version__)") == "2.0"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small filesystem")
@pytest.mark.parametrize("state_too", [False, True], ids=["envs", "envs and state"])
def test_a_disk_that_fills_up_during_the_build(site, state_too):
    disk = site.prefix.parent
    disk.mkdir()
    if state_too:
        site.gpud.env["GPUD_STATE_DIR"] = str(disk / "state")
    # It packs so well that the estimate beforehand lets it through.
    site.channel.add("large", "1.0", {"share/zeros": "0" * (8 << 20)})
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m,mode=755", "small", disk], check=True)
    try:
        old = build_old(site)
        site.gpud.write(site.entry(python=PYTHON, packages=["old", "large"]))
        said = site.gpud.run("apply", "--yes", status=1)
        assert "free some space" in said.stdout + said.stderr
        assert_old_works(site, old)
        assert site.generations() == [old.name]
        subprocess.run(["mount", "-o", "remount,size=40m", disk], check=True)
        site.gpud.run("apply", "--yes")
        assert (site.prefix / "share/zeros").stat().st_size == 8 << 20
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_mirror_with_the_sites_own_certificate(site):
    key, certificate = site.folder / "key.pem", site.folder / "certificate.pem"
    options = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=mirror -addext subjectAltName=IP:127.0.0.1"
    )
    options += " -addext basicConstraints=critical,CA:FALSE"
    argv = ["openssl", *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(argv, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    artefacts.publish(site.index, "extra", "1.0")
    with serving(site.folder, tls=tls) as server:
        urls = {"channels": f"{server.url}/channel", "index_url": f"{server.url}/index"}
        site.gpud.write(entry(site.prefix, python=PYTHON, pip="extra", **urls))
        assert "certificate" in site.gpud.run("apply", "--yes", status=1).stdout
        site.gpud.env["SSL_CERT_FILE"] = str(certificate)
        site.gpud.run("apply", "--yes")
    assert "/index/extra/extra-1.0-py3-none-any.whl" in server.requests


def test_a_proxy_carries_the_channel_and_the_index(site):
    class Proxy(Files):
        def translate_path(self, path):
            return super().translate_path(path.removeprefix(origin.url))

    artefacts.publish(site.index, "extra", "1.0")
    with serving(site.folder) as origin, serving(site.folder, Proxy) as proxy:
        urls = {"channels": f"{origin.url}/channel", "index_url": f"{origin.url}/index"}
        site.gpud.write(entry(site.prefix, python=PYTHON, pip="extra", **urls))
        site.gpud.env = {k: v for k, v in site.gpud.env.items() if "proxy" not in k.lower()}
        site.gpud.env["http_proxy"] = proxy.url
        site.gpud.run("apply", "--yes")
    assert origin.requests == []
    assert f"{origin.url}/index/extra/" in proxy.requests


def test_the_daemon_keeps_repairing_and_can_be_restarted_while_a_build_runs(site):
    gate, motd = site.folder / "gate", site.folder / "motd"
    gate.touch()
    site.channel.add(
        "slow", "1.0", {"bin/.slow-post-link.sh": f"while [ -e {gate} ]; do sleep 0.05; done"}
    )
    file = f'[[file]]\npath = "{motd}"\ncontent = "x"\n'
    site.gpud.write(f'[policy]\ninterval = "1s"\n{file}{site.entry(packages=["slow"])}')
    daemon = site.gpud.start("daemon")
    try:
        eventually(lambda: [*site.store.glob("*/bin")])
        builder = journal(site)["pid"]
        motd.unlink()
        eventually(motd.exists)
        daemon.terminate()
        daemon.communicate(timeout=60)
        daemon = site.gpud.start("daemon")
        assert not site.prefix.exists()
        gate.unlink()
        eventually(site.prefix.exists)
        assert journal(site)["pid"] == builder
    finally:
        gate.unlink(missing_ok=True)
        daemon.terminate()
        daemon.communicate(timeout=60)


def test_the_owners_netrc_opens_a_channel_and_cuda_stands_in_for_a_driver(site):
    class Private(Files):
        def send_head(self):
            if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:pw').decode()}":
                return super().send_head()
            return self.send_error(401)

    site.channel.add("kernels", "1.0", {"share/kernels": ""}, ["__cuda >=99"])
    site.gpud.env["HOME"] = str(site.folder)
    with serving(site.channel.folder, Private) as server:
        site.gpud.write(site.entry(packages="kernels", channels=server.url))
        assert "refuses access (401" in site.gpud.run("apply", "--yes", status=1).stdout
        (site.folder / ".netrc").write_text("machine 127.0.0.1 login me password pw\n")
        assert "add a key like cuda" in site.gpud.run("apply", "--yes", status=1).stdout
        site.gpud.write(site.entry(packages="kernels", channels=server.url, cuda="99.0"))
        site.gpud.run("apply", "--yes")
    assert (site.prefix / "share/kernels").exists()


def test_a_failing_post_link_script_fails_the_build(site):
    site.channel.add("tool", "1.0", {"bin/.tool-post-link.sh": "exit 1\n"})
    why = only_blocker(site.apply(packages=["tool"]))
    assert "the post-link script of tool failed" in why.reason
    assert site.generations() == []


def test_a_lock_is_fetched_checked_and_built_at_its_permanent_path(site):
    line = site.channel.add("tool", "1.0", {"bin/tool": f"#!/bin/sh\necho {PLACEHOLDER}\n"})
    lock = site.folder / "explicit.txt"
    with serving(site.channel.folder) as server:
        line = line.replace(site.channel.url, server.url)
        lock.write_text(f"@EXPLICIT\n{line}\n")
        env = site.converge(lock=lock)
        assert subprocess.check_output([site.prefix / "bin/tool"], text=True) == f"{env}\n"
        lock.write_text(f"@EXPLICIT\n{line[:-32]}{'0' * 32}\n")
        why = only_blocker(site.apply(lock=lock))
    assert "does not have the hash that the lock file gives" in why.reason
    assert site.prefix.resolve() == env


def test_verify_is_text_sees_the_activated_env_and_has_a_deadline(site, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/left/by/the/shell")
    site.channel.add("sdk", "1.0", {"etc/conda/activate.d/sdk.sh": "export SDK=on\n"})
    code = (
        "import os, sys # '; exit 0; $(exit 0)\n"
        "assert (os.environ['SDK'], os.environ['CONDA_PREFIX']) == ('on', sys.prefix)\n"
        "assert 'PYTHONPATH' not in os.environ and sys.flags.no_user_site\n"
    )
    env = site.converge(python=PYTHON, packages=["sdk"], verify=code)
    script = f"PATH=/before; source {site.prefix}/activate.sh; echo $PATH $SDK"
    assert subprocess.check_output(["bash", "-c", script], text=True) == f"{env}/bin:/before on\n"
    left = site.apply(python=PYTHON, verify="import signal; signal.pause()", verify_timeout="1ms")
    assert "did not finish within 0.001 s" in only_blocker(left).reason
