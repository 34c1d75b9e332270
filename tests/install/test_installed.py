"""gpud as a user installs it: outside the checkout, on the oldest and a recent Python."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import confined_gpud
from tests.support.command import Gpud
from tests.support.node import mig

CHECKOUT = Path(__file__).parents[2]


def interpreter(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    candidates = [shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")]
    for candidate in filter(None, candidates):
        if (
            subprocess.run([candidate, "-c", "import ensurepip"], capture_output=True).returncode
            == 0
        ):
            return candidate
    pytest.fail(f"put python{version} on PATH, or install it with pyenv")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, CHECKOUT], check=True)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_the_demo_runs_and_apply_partitions(version, source, wheel, nvml, tmp_path):
    subprocess.run([interpreter(version), "-m", "venv", tmp_path / "venv"], check=True)
    package = wheel if source == "wheel" else f"git+{CHECKOUT.as_uri()}"
    subprocess.run([tmp_path / "venv/bin/pip", "install", "-q", package], check=True, cwd=tmp_path)
    gpud = Gpud(tmp_path, nvml.env, [tmp_path / "venv/bin/gpud"])
    assert "Every instance is back where it was." in gpud.run("demo").stdout
    gpud.program = confined_gpud.command(tmp_path / "venv/bin/python")
    gpud.write(mig('["4g", "3g"]', '"all"'))
    gpud.run("apply", "--yes")
    assert nvml.layout(0) == nvml.layout(1) == [("4g.71gb", 0, (4,)), ("3g.71gb", 4, (3,))]
