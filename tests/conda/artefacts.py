"""Makes small conda channels, wheels and package indexes, with the standard library alone."""

import base64
import hashlib
import importlib.util
import io
import json
import sys
import tarfile
import zipfile
from pathlib import Path

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"
TORCH = "torch-1.13.1+git7d2dd01.abi0.dtk2310-cp310-cp310-manylinux2014_x86_64.whl"
VISION = "torchvision-0.14.1+gitf78f29f.abi0.dtk2310.torch1.13-cp310-cp310-manylinux2014_x86_64.whl"


def distribution(name, version, code="", requires=(), tag="py3-none-any"):
    """The files of a Python project, by their path in site-packages."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": f"__version__ = {version!r}\n{code}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    rows = []
    for path, text in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=")
        rows.append(f"{path},sha256={digest.decode()},{len(text)}\n")
    return {**files, f"{info}/RECORD": "".join(rows) + f"{info}/RECORD,,\n"}


def wheel(folder, file_name, code="", requires=(), version=None, packed=(2024, 1, 1, 0, 0, 0)):
    name, named_version, tag = file_name.removesuffix(".whl").split("-", 2)
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / file_name, "w") as archive:
        for path, text in distribution(name, version or named_version, code, requires, tag).items():
            archive.writestr(zipfile.ZipInfo(path, packed), text)
    return folder / file_name


def publish(index, name, version, requires=()):
    """Adds a wheel to the folder that pip reads as an index."""
    made = wheel(index / name, f"{name}-{version}-py3-none-any.whl", requires=requires)
    links = (f'<a href="{each.name}">{each.name}</a>' for each in made.parent.glob("*.whl"))
    (made.parent / "index.html").write_text(f"<!DOCTYPE html>{''.join(links)}")
    return made


class Channel:
    def __init__(self, folder, python=PYTHON):
        self.folder = folder
        self.url = folder.as_uri()
        self.python = python
        self.site = f"lib/python{python}/site-packages"
        self.packages = {}
        for subdir in ("noarch", "linux-64", "linux-aarch64"):
            (folder / subdir).mkdir(parents=True)
            (folder / subdir / "repodata.json").write_text('{"packages": {}}')

    def add(self, name, version, files, depends=(), platform="noarch"):
        """Returns its line for a lock file."""
        about = {"name": name, "version": version, "build": "0", "build_number": 0}
        about |= {"depends": list(depends), "subdir": platform, "noarch": "generic"}
        paths = [
            {
                "_path": path,
                "path_type": "hardlink",
                "sha256": hashlib.sha256(text.encode()).hexdigest(),
                "size_in_bytes": len(text),
                **({"prefix_placeholder": PLACEHOLDER, "file_mode": "text"} if patched else {}),
            }
            for path, text in files.items()
            for patched in [PLACEHOLDER in text]
        ]
        info = {
            "info/index.json": json.dumps(about),
            "info/paths.json": json.dumps({"paths_version": 1, "paths": paths}),
        }
        archive = self.folder / "noarch" / f"{name}-{version}-0.tar.bz2"
        with tarfile.open(archive, "w:bz2") as tar:
            for path, text in (info | files).items():
                member = tarfile.TarInfo(path)
                member.size, member.mode = len(text), 0o755 if path.startswith("bin/") else 0o644
                tar.addfile(member, io.BytesIO(text.encode()))
        data = archive.read_bytes()
        hashes = {kind: hashlib.new(kind, data).hexdigest() for kind in ("md5", "sha256")}
        self.packages[archive.name] = {**about, **hashes, "size": len(data)}
        (archive.parent / "repodata.json").write_text(
            json.dumps({"info": {"subdir": "noarch"}, "packages": self.packages})
        )
        return f"{archive.as_uri()}#{hashes['md5']}"

    def add_project(self, name, version):
        files = distribution(name, version) | {f"{name}-{version}.dist-info/INSTALLER": "conda\n"}
        return self.add(
            name, version, {f"{self.site}/{k}": v for k, v in files.items()}, ["python"]
        )

    def add_python(self, interpreter=sys._base_executable):
        """An installed Python under the env's name, and the tests' own pip."""
        files = {
            "bin/python": f'#!/bin/bash\nexec -a "$0" {interpreter} "$@"\n',
            "pyvenv.cfg": f"home = {Path(interpreter).parent}\n",
            f"{self.site}/README.txt": "",
        }
        self.add("python", f"{self.python}.0", files)
        (self.folder / "borrowed").mkdir()
        (self.folder / "borrowed/pip").symlink_to(
            Path(importlib.util.find_spec("pip").origin).parent
        )
        self.add("pip", "25.0", {f"{self.site}/pip.pth": f"{self.folder}/borrowed\n"}, ["python"])
