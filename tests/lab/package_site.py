"""A small Debian with real apt and dnf, and a repository of tiny packages for each. No guest."""

import inspect
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from gpud.host.base import Completed, FileInfo
from gpud.host.local import LocalHost
from gpud.system.packages.manager import find_manager
from tests.packages.contract import LATE, PACKAGES

from .cache import cached
from .chroot import chroot
from .debian import _host_mirror, _host_proxies
from .tools import CHECKOUT, run_on_host

_TOOLS = "dnf,dnf-plugins-core,rpm,createrepo-c,apt-utils,python3"
_CLEAN = "env", "-i", "PATH=/usr/sbin:/usr/bin", "LC_ALL=C", "DEBIAN_FRONTEND=noninteractive"
_INDEX = {"apt": "apt-ftparchive packages . | gzip >Packages.gz", "dnf": "createrepo_c -q ."}
# $PPID is dpkg, or whoever runs rpm's library.
_CUT = "if [ -e /cut-{name} ]; then rm /cut-{name}; kill -9 $PPID; fi\n"
_FAIL = (
    'if [ -e "/fail-{name}={version}" ]; then\n'
    "  echo '{name}: cannot create /var/lib/{name}/state' >&2; exit 1\nfi\n"
)
_MODULE = """---
document: modulemd
version: 2
data:
  name: t-driver
  stream: other
  version: 1
  context: c0ffee42
  arch: noarch
  summary: A stream that is not enabled, and so hides its packages
  description: As NVIDIA's do.
  license: {module: [MIT]}
  artifacts: {rpms: ["t-lone-0:1-1.noarch"]}
"""


def _prepared():
    options = ["--variant=apt", f"--include={_TOOLS}", "bookworm"]

    def bootstrap(folder):
        run_on_host("mmdebstrap", *_host_proxies(), *options, folder / "root", *_host_mirror())

    base = cached("managers", map(str.encode, options), bootstrap) / "root"

    def fill(folder):
        root = folder / "root"
        run_on_host("cp", "-a", base, root)
        # Debian's rpm keeps its database in the home folder, and no release is installed.
        _put(root, "etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
        _put(root, "etc/dnf/vars/releasever", "9\n")
        _put(root, "etc/apt/sources.list", "deb [trusted=yes] file:/srv/apt ./\n")
        _put(root, "etc/yum.repos.d/t.repo", "[t]\nname=t\nbaseurl=file:///srv/dnf\ngpgcheck=0\n")
        for package in (*PACKAGES, LATE):
            _build_deb(root, package)
            _build_rpm(root, package)
        for manager, index in _INDEX.items():
            _shell(root, f"cd /srv/{manager}; mv t-late* /srv/late.{manager}; {index}")
        _shell(root, "apt-get update -q; dnf -q makecache")

    makers = map(inspect.getsource, (fill, _build_deb, _build_rpm))
    inputs = base.parent.name, repr([*PACKAGES, LATE]), _CUT, _FAIL, repr(_INDEX), *makers
    return cached("managers-filled", map(str.encode, inputs), fill) / "root"


def _put(root, path, text, mode=0o644):
    file = root / path.lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(mode)


def _shell(root, script):
    return run_on_host("unshare", "--net", "chroot", root, *_CLEAN, "sh", "-ec", script)


def _relations(words, form):
    return ", ".join(form.format(*word.split("=")) if "=" in word else word for word in words)


def _build_deb(root, package):
    name, version, tree = package.name, package.version, root / "tmp/deb"
    fields = {
        "Package": name,
        "Version": version,
        "Architecture": "all",
        "Maintainer": "gpud's tests",
        "Description": "tiny",
        "Depends": _relations(package.depends, "{} (= {})"),
        "Conflicts": _relations(package.conflicts, ""),
    }
    _put(tree, "DEBIAN/control", "".join(f"{k}: {v}\n" for k, v in fields.items() if v))
    _put(tree, "DEBIAN/conffiles", "".join(f"{path}\n" for path in package.conffiles))
    _put(tree, "DEBIAN/preinst", "#!/bin/sh\n" + _CUT.format(name=name), 0o755)
    for script in ("postinst", "postrm"):
        fails = script == "postinst" or name == "t-lone"
        text = _FAIL.format(name=name, version=version) if fails else ""
        text = package.script + text if script == "postinst" else text
        _put(tree, f"DEBIAN/{script}", f"#!/bin/sh\n{text}", 0o755)
    for path, text in {**package.files, **package.conffiles}.items():
        _put(tree, path, text)
    _shell(root, "mkdir -p /srv/apt; dpkg-deb --build /tmp/deb /srv/apt; rm -r /tmp/deb")


def _build_rpm(root, package):
    name, (epoch, _, rest) = package.name, package.version.rpartition(":")
    version, release = rest.split("-")
    fields = {
        "Name": name,
        "Epoch": epoch,
        "Version": version,
        "Release": release,
        "BuildArch": "noarch",
        "Summary": "tiny",
        "License": "MIT",
        "Requires": _relations(package.depends, "{} = {}"),
        "Conflicts": _relations(package.conflicts, ""),
    }
    files = {**package.files, **package.conffiles}
    fail = _FAIL.format(name=name, version=package.version)
    spec = [
        *(f"{key}: {value}" for key, value in fields.items() if value),
        # No other rpm here provides the shell that the scripts need.
        "Provides: /bin/sh",
        "%description\ntiny\n%install",
        *(f"install -Dm644 /tmp/rpm{path} %{{buildroot}}{path}" for path in files),
        f"%pre\n{_CUT.format(name=name)}%post\n{package.script}{fail}",
        f"%preun\n{fail}" if name == "t-lone" else "",
        "%files",
        *package.files,
        *(f"%config(noreplace) {path}" for path in package.conffiles),
    ]
    for path, text in {**files, "/t.spec": "\n".join(spec) + "\n"}.items():
        _put(root / "tmp/rpm", path, text)
    plain = (
        "-D '_rpmdir /srv/dnf' -D '_rpmfilename %%{NAME}-%%{VERSION}.rpm' -D '__os_install_post :'"
    )
    _shell(root, f"mkdir -p /srv/dnf; rpmbuild --quiet -bb {plain} /tmp/rpm/t.spec; rm -r /tmp/rpm")


class ChrootHost(LocalHost):
    """As much of a host as a package manager needs."""

    def __init__(self, inside):
        super().__init__()
        self.enter, self.as_user = inside.enter, ()
        self.root = Path(f"/proc/{inside.enter[1].removeprefix('--target=')}/root")

    def _at(self, path):
        return self.root / path.lstrip("/")

    def read(self, path, limit=-1):
        return self._at(path).read_bytes() if self._at(path).exists() else None

    def stat(self, path):
        there = self._at(path)
        return FileInfo("other", 0, 0, 0, there.stat().st_mtime) if there.exists() else None

    def listdir(self, path):
        return sorted(each.name for each in self._at(path).glob("*"))

    def write(self, path, data, *attributes):
        self._at(path).write_bytes(data)

    def make_folder(self, path):
        self._at(path).mkdir(parents=True, exist_ok=True)

    def remove(self, path):
        self._at(path).rmdir() if self._at(path).is_dir() else self._at(path).unlink()

    def rename(self, path, new_path):
        self._at(path).rename(self._at(new_path))

    def has_program(self, name):
        return self._at(f"/usr/bin/{name}").exists()

    def run(self, argv, deadline, **options):
        argv = *self.enter, *self.as_user, *_CLEAN, *argv
        done = subprocess.run(argv, capture_output=True, text=True, input="")
        return Completed(done.returncode, done.stdout, done.stderr)


@contextmanager
def package_site(manager, scratch):
    """gpud runs there from this checkout, on this machine's Python."""
    ours = {Path(each).resolve() for each in (CHECKOUT, sys.prefix, sys.base_prefix)}
    with chroot(_prepared(), scratch, read_only=sorted(ours - {Path("/usr")})) as inside:
        yield Site(manager, inside)


class Site:
    """As tests/packages/contract.py means it."""

    def __init__(self, manager, inside):
        self.host, self.shell = ChrootHost(inside), inside.run
        self.root = self.host.root
        if manager == "dnf":
            # Unlike RHEL, Debian turns on a plugin that keeps a repository of what was installed.
            self.shell("rm /usr/bin/apt-get /usr/lib/python3/dist-packages/dnf-plugins/local.py")
        self.manager = find_manager(self.host)

    def automatic(self):
        if self.manager.name == "apt":
            return [
                name for name in self.shell("apt-mark showauto").split() if name.startswith("t-")
            ]
        rows = self.shell("dnf -qC repoquery --installed --qf '%{name} %{reason}'").splitlines()
        return [row.split()[0] for row in rows if row.endswith(" dependency")]

    def withdraw_all(self):
        self.shell("rm /srv/apt/*.deb /srv/dnf/*.rpm")

    def publish_late_beside_a_dead_repository(self):
        name = self.manager.name
        suffix = "deb" if name == "apt" else "rpm"
        self.shell(
            f"cd /srv/{name}; mv ../late.{name} t-late.{suffix}; rm -rf repodata; {_INDEX[name]}"
        )
        _put(self.root, "etc/apt/sources.list.d/old.list", "deb file:/srv/old stable main\n")
        dead = "[old]\nname=old\nbaseurl=file:///srv/old\nskip_if_unavailable=0\n"
        _put(self.root, "etc/yum.repos.d/a-old.repo", dead)

    def hide_in_a_stream(self):
        _put(self.root, "tmp/modules.yaml", _MODULE)
        self.shell("modifyrepo_c --mdtype=modules /tmp/modules.yaml /srv/dnf/repodata")

    def make_fail(self, name, version):
        _put(self.root, f"fail-{name}={version}", "")

    @contextmanager
    def power_cut_in(self, name):
        _put(self.root, f"cut-{name}", "")
        yield

    def gpud(self, words, body, status=0):
        _put(self.root, "etc/gpud/cluster.toml", f"version = 1\n{body}")
        python = str(Path(sys.prefix).resolve() / "bin/python")
        argv = f"PYTHONPATH={CHECKOUT}", python, "-m", "gpud", *words.split(), "--json"
        done = self.host.run(argv, 600)
        assert done.status == status, done.stdout + done.stderr
        return json.loads(done.stdout)
