"""A vendor's PyTorch env for real: conda-forge, the package index, environment modules."""

import os
import pwd
import shutil
import subprocess

import pytest

from tests.conda import artefacts
from tests.conda.conftest import scratch  # noqa: F401
from tests.conda.support import entry
from tests.support.command import Gpud

# As the vendor's does, this torch finds its devices only once the toolkit's module is loaded.
TORCH = """
import os, types
cuda = types.SimpleNamespace(is_available=lambda: os.environ.get("DTK_ROOT") == "/opt/dtk")
"""
MODULE = "compiler/dtk/23.10"
SHOW = "import sys, torch, tqdm, torchvision as v; print(sys.version[:4], torch.__version__)"
SHOWN = "3.10 1.13.1+git7d2dd01.abi0.dtk2310\n"


def test_python_3_10_with_vendor_wheels_a_pip_package_a_module_and_a_verify_line(scratch):  # noqa: F811
    folder, prefix = scratch.folder, scratch.prefix
    artefacts.wheel(folder / "whl", artefacts.TORCH, TORCH)
    artefacts.wheel(folder / "whl", artefacts.VISION, requires=["torch==1.13.1"])
    (folder / "modules" / MODULE).parent.mkdir(parents=True)
    (folder / "modules" / MODULE).write_text("#%Module\nsetenv DTK_ROOT /opt/dtk\n")
    owner = "nobody" if os.geteuid() == 0 else pwd.getpwuid(os.geteuid()).pw_name
    gpud = Gpud(folder, {"PATH": os.environ["PATH"], "MODULEPATH": str(folder / "modules")})
    keys = {
        "python": "3.11",
        "wheels": ["whl/*.whl"],
        "pip": ["tqdm"],
        "owner": owner,
        "modules": [MODULE],
        "verify": "import torch; assert torch.cuda.is_available()",
    }
    gpud.write(entry(prefix, **keys))
    assert 'set python = "3.10"' in gpud.run("plan").stdout

    keys["python"] = "3.10"
    gpud.write(entry(prefix, **keys))
    assert "the build is" in gpud.run("apply", "--yes").stderr
    assert gpud.json("plan", "--check")["steps"] == []
    assert prefix.resolve().owner() == owner
    assert [*prefix.glob("lib/python3.10/site-packages/pip/_internal/commands/*/hash.*.pyc")]

    [env] = gpud.json("show", "envs")["envs"]
    job = "\n".join([*env["activate"], f"python -c '{SHOW}; assert torch.cuda.is_available()'"])
    assert output("bash", "-elc", f"module use {folder}/modules\n{job}") == SHOWN

    # A user's own torch hides the env's, but not from a job that activates it as shown.
    for path, text in artefacts.distribution("torch", "9.9").items():
        (own := folder / "home/.local/lib/python3.10/site-packages" / path).parent.mkdir(
            parents=True, exist_ok=True
        )
        own.write_text(text)
    at_home = "env", f"HOME={folder}/home"
    assert output(*at_home, prefix / "bin/python", "-c", SHOW) == "3.10 9.9\n"
    assert output(*at_home, "bash", "-elc", f"module use {folder}/modules\n{job}") == SHOWN

    micromamba = shutil.which("micromamba") or fetch_micromamba(gpud, folder / "tools")
    in_env = "run", "--root-prefix", folder / "mamba", "--prefix", prefix
    assert output(micromamba, *in_env, "python", "-c", SHOW) == SHOWN

    first = prefix.resolve()
    gpud.write(entry(prefix, **{**keys, "modules": ["compiler/dtk/99"]}))
    assert "module compiler/dtk/99 does not load" in gpud.run("apply", "--yes", status=1).stdout
    gpud.write(entry(prefix, **{**keys, "modules": []}))
    assert "AssertionError" in gpud.run("apply", "--yes", status=1).stdout
    assert prefix.resolve() == first

    artefacts.wheel(folder / "whl", artefacts.TORCH, TORCH + "patched = True")
    gpud.write(entry(prefix, **keys))
    assert "another build of its wheel" in gpud.run("apply", "--yes").stdout
    assert scratch.python("-c", "import torch; print(torch.patched)") == "True"

    # Seen through a symlink of its own, it is an env that gpud did not create.
    (folder / "foreign").symlink_to(prefix.resolve())
    gpud.write(entry(folder / "foreign", **{**keys, "verify": None}))
    assert gpud.json("plan")["in_sync"] == [f"conda[{folder}/foreign]"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root's builds are checked")
def test_root_runs_no_modulefile_that_others_can_write(scratch):  # noqa: F811
    folder, ran = scratch.folder, scratch.folder / "ran"
    for name, text in (("core/gcc", f"module use {folder}/gcc"), ("gcc/mpi", f"exec touch {ran}")):
        (folder / name).parent.mkdir()
        (folder / name).write_text(f"#%Module\n{text}\n")
    (folder / "gcc/mpi").chmod(0o666)
    gpud = Gpud(folder, {"PATH": os.environ["PATH"], "MODULEPATH": str(folder / "core")})
    keys = {"python": artefacts.PYTHON, "channels": [str(folder / "channel")], "verify": "pass"}
    gpud.write(entry(scratch.prefix, **keys, modules=["gcc", "mpi"]))
    assert f"others can write {folder}/gcc/mpi" in gpud.run("apply", "--yes", status=1).stdout
    assert not ran.exists()

    (folder / "gcc/mpi").chmod(0o644)
    gpud.run("apply", "--yes")
    assert ran.exists()


def fetch_micromamba(gpud, prefix):
    gpud.write(entry(prefix, packages=["micromamba"]))
    gpud.run("apply", "--yes")
    return prefix / "bin/micromamba"


def output(*argv):
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
