"""pyinfra, Ansible and CFEngine: fetched into build/, and told the same workload."""

import json
import os
import shutil
import subprocess
import sys

from tests.bench.timing import CHECKOUT, Command

_FOLDER = CHECKOUT / "build/peers"
_VENV, _DEBIAN = _FOLDER / "venv", _FOLDER / "debian"
# What ansible-core supports depends on the Python, so the run prints the versions that it got.
_FROM_PYPI = "pyinfra", "ansible-core"


def install():
    """Nothing is installed on the machine: CFEngine's package would start its services."""
    if not (_VENV / "bin/ansible-playbook").exists():
        _output(sys.executable, "-m", "venv", "--without-pip", _VENV)
        _pip("install", *_FROM_PYPI)
    if not _DEBIAN.exists():
        _unpack_cfengine()
    frozen = [line for line in _pip("freeze").split() if line.partition("==")[0] in _FROM_PYPI]
    [package] = _DEBIAN.glob("cfengine3_*.deb")
    return [*frozen, f"cfengine3=={package.name.split('_')[1]}"]


def pyinfra(folder, wanted):
    lines = ["from io import StringIO", "from pyinfra.operations import files"]
    for path, mode, content in wanted:
        lines.append(
            f"files.directory({path!r}, mode={mode[1:]!r})"
            if content is None
            else f"files.put(StringIO({content!r}), {path!r}, mode={mode[1:]!r},"
            " create_remote_dir=False)"
        )
    (folder / "deploy.py").write_text("\n".join(lines))
    # With -y it makes one pass, instead of looking for changes first.
    return Command([_VENV / "bin/pyinfra", "-y", "@local", "deploy.py"], _env(folder), folder)


def ansible(folder, wanted):
    tasks = [
        {"file": {"path": path, "mode": mode, "state": "directory"}}
        if content is None
        else {"copy": {"dest": path, "mode": mode, "content": content}}
        for path, mode, content in wanted
    ]
    play = {"hosts": "localhost", "connection": "local", "gather_facts": False, "tasks": tasks}
    (folder / "play.yml").write_text(json.dumps([play]))
    env = _env(folder) | {
        "ANSIBLE_PIPELINING": "1",
        "ANSIBLE_PYTHON_INTERPRETER": str(_VENV / "bin/python"),
        "ANSIBLE_REMOTE_TEMP": str(folder / "tmp"),
    }
    return Command([_VENV / "bin/ansible-playbook", "-i", "localhost,", "play.yml"], env, folder)


def cfengine(folder, wanted):
    promises = [
        f'  "{path}/." create => "true", perms => m("{mode}");'
        if content is None
        else f'  "{path}" create => "true", perms => m("{mode}"), content => "{content}";'
        for path, mode, content in wanted
    ]
    perms = 'body perms m(mode) { mode => "$(mode)"; rxdirs => "false"; }'
    inputs = folder / "inputs"
    inputs.mkdir(mode=0o700)
    (inputs / "promises.cf").write_text(
        "\n".join([perms, "bundle agent main { files:", *promises, "}"])
    )
    # The built-in fallback for a refused policy would look for a hub and start daemons.
    (inputs / "failsafe.cf").write_text("bundle agent main { }\n")
    shutil.copytree(_DEBIAN / "usr/bin", folder / "bin")
    libraries = {str(library.parent) for library in _DEBIAN.rglob("lib*.so*")}
    env = _env(folder) | {
        "CFENGINE_TEST_OVERRIDE_WORKDIR": str(folder),
        "LD_LIBRARY_PATH": ":".join(sorted(libraries)),
    }
    # Without its locks off, it would skip every promise that it checked in the last minute.
    return Command([folder / "bin/cf-agent", "--no-lock"], env, folder)


def _env(folder):
    return {"PATH": os.defpath, "HOME": str(folder), "LC_ALL": "C.UTF-8"}


def _unpack_cfengine():
    if not shutil.which("apt-get"):
        sys.exit("CFEngine is fetched with apt-get: run this on Debian or Ubuntu.")
    draft = _DEBIAN.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    trial = _output("apt-get", "install", "--simulate", "--no-install-recommends", "cfengine3")
    missing = {line.split()[1] for line in trial.splitlines() if line.startswith("Inst ")}
    _output("apt-get", "download", *{"cfengine3", *missing}, cwd=draft)
    for package in draft.glob("*.deb"):
        _output("dpkg-deb", "--extract", package, draft)
    draft.rename(_DEBIAN)


def _pip(*words):
    return _output(sys.executable, "-m", "pip", "--python", _VENV / "bin/python", *words)


def _output(*argv, cwd=None):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, argv))} failed:\n{done.stderr}")
    return done.stdout
