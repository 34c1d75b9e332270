"""Runs under the system's own Python, which has dnf 4 as a library and may be as old as 3.9.

The dnf command cannot simulate without root, prints only tables, and cannot install and remove in
one transaction. The argument is a question in JSON, and the last line printed is the answer.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from typing import Any

import dnf
import hawkey
from libdnf.transaction import TransactionItemReason_DEPENDENCY


class RefusalError(Exception):
    """Its arguments are a sort, and words or changes."""


def load(question: dict[str, Any]) -> Any:
    base, reading = dnf.Base(), question["verb"] in ("offered", "simulate")
    conf = base.conf
    conf.read()
    conf.substitutions.update_from_etc(conf.installroot)
    conf.cachedir, conf.cacheonly, conf.assumeyes = conf.system_cachedir, reading, True
    conf.install_weak_deps = conf.clean_requirements_on_remove = False
    # Other plugins, such as Red Hat's subscriptions, reach the network.
    if reading:
        if question.get("locks"):
            base.init_plugins(["*"], ["versionlock"])
    else:
        base.init_plugins(["versionlock"])
    base.pre_configure_plugins()
    if not question.get("files"):
        base.read_all_repos()
    base.configure_plugins()
    for repo in base.repos.iter_enabled():
        repo.skip_if_unavailable, repo.metadata_expire = True, -1
        repo.module_hotfixes = repo.module_hotfixes or repo.id in question.get("unfiltered", ())
    base.fill_sack()
    return base


def name_of(package: Any) -> str:
    native = "noarch", hawkey.detect_arch()
    return str(package.name if package.arch in native else f"{package.name}.{package.arch}")


def matching(query: Any, name: str, version: str | None = None) -> list[Any]:
    named = query.filter(name=[name, name.rpartition(".")[0]])
    return [each for each in named if name_of(each) == name and version in (None, each.evr)]


def even_hidden(base: Any) -> Any:
    return base.sack.query(flags=hawkey.IGNORE_MODULAR_EXCLUDES).available()


def load_showing(question: dict[str, Any]) -> Any:
    """A version that is asked for is found, whichever module stream it belongs to."""
    base, hiding = load(question), set()
    for name, version in question["install"]:
        if version and not matching(base.sack.query().available(), name, version):
            hiding |= {each.reponame for each in matching(even_hidden(base), name, version)}
    if not hiding or "unfiltered" in question:
        return base
    base.close()
    # A process can load dnf's plugins only once.
    again = json.dumps({**question, "unfiltered": sorted(hiding)})
    return os.execv(sys.executable, [sys.executable, "-I", __file__, again])


def offered(question: dict[str, Any]) -> Any:
    base = load(question)
    found = [matching(even_hidden(base), name) for name in question["names"]]
    return [[name_of(each), each.evr] for named in found for each in sorted(named, reverse=True)]


def resolve(base: Any, question: dict[str, Any]) -> list[list[str | None]]:
    if question.get("files"):
        base.add_remote_rpms(question["files"])
    query = base.sack.query()
    for name in question.get("kept", []):
        base.sack.add_excludes(query.filter(pkg=matching(query.available(), name)))
    for name, version in question["install"]:
        if version and matching(query.installed(), name, version):
            continue
        found = matching(base.sack.query().available(), name, version)
        if not found:
            wanted = f"{name} {version}" if version else name
            raise RefusalError("unsolvable", f"no repository offers {wanted}, or it is excluded")
        selector = dnf.selector.Selector(base.sack).set(pkg=found)
        base.goal.install(select=selector, optional=False)
    for name, version in question["remove"]:
        for package in matching(query.installed(), name, version):
            base.package_remove(package)
    try:
        base.resolve(allow_erasing=True)
    except dnf.exceptions.Error as error:
        raise RefusalError("unsolvable", str(error)) from None
    going = sorted(base.transaction.remove_set)
    changes: list[list[str | None]] = []
    for package in sorted(base.transaction.install_set):
        # A kernel is installed beside the others, even if an old one goes to make room.
        beside = bool(base._get_installonly_query().filter(pkg=[package]))
        old = [each for each in going if name_of(each) == name_of(package) and not beside]
        going = [each for each in going if each not in old]
        changes.append([name_of(package), old[-1].evr if old else None, package.evr])
    return changes + [[name_of(each), each.evr, None] for each in going]


def simulate(question: dict[str, Any]) -> Any:
    return resolve(load_showing(question), question)


def fetch(base: Any, packages: list[Any]) -> None:
    for package in packages:
        # Of a file: repository, dnf would only say that the checksum is wrong.
        if package._is_local_pkg() and not os.path.exists(package.localPkg()):
            raise RefusalError("download", f"{package.localPkg()}: No such file")
    try:
        base.download_packages(packages)
    except dnf.exceptions.DownloadError as error:
        raise RefusalError("download", str(error)) from None
    for package in packages:
        verdict, why = base.package_signature_check(package)
        if verdict == 1:
            # As `dnf -y` does, with the key that the repository's own file names.
            base.package_import_key(package, askcb=lambda *_: True)
        elif verdict:
            raise RefusalError("failed", why)


def cache(question: dict[str, Any]) -> list[str]:
    """The files stay in dnf's cache for the transaction."""
    base, packages = load_showing(question), []
    for name, version in question["install"]:
        found = matching(base.sack.query().available(), name, version)
        if not found:
            raise RefusalError("missing", f"{name} {version}")
        packages.append(found[0])
    fetch(base, packages)
    return [each.localPkg() for each in packages]


def download(question: dict[str, Any]) -> None:
    for cached, path in zip(cache(question), question["paths"]):  # noqa: B905
        with open(cached, "rb") as source, open(f"{path}.part", "wb") as copy:
            shutil.copyfileobj(source, copy)
            copy.flush()
            os.fsync(copy.fileno())
        os.rename(f"{path}.part", path)


def carry_out(question: dict[str, Any]) -> None:
    base = load_showing(question)
    changes = resolve(base, question)
    if {*map(tuple, changes)} != {*map(tuple, question["changes"])}:
        raise RefusalError("moved", changes)
    fetch(base, list(base.transaction.install_set))
    for item in base.transaction:
        if name_of(item) in question["dependencies"]:
            item.reason = TransactionItemReason_DEPENDENCY

    class Teller(dnf.callback.TransactionProgress):  # type: ignore[misc]
        def scriptout(self, output: bytes | None) -> None:
            sys.stderr.write((output or b"").decode(errors="replace"))

        def error(self, message: str) -> None:
            sys.stderr.write(f"{message}\n")

    base.do_transaction([Teller()])
    base.close()


def refresh(question: dict[str, Any]) -> str:
    base = dnf.Base()
    base.conf.read()
    base.conf.substitutions.update_from_etc(base.conf.installroot)
    base.conf.assumeyes = True
    base.init_plugins()
    base.pre_configure_plugins()
    base.read_all_repos()
    base.configure_plugins()
    failures = []
    for repo in base.repos.iter_enabled():
        repo.metadata_expire = 0
        repo._repo.expire()
        try:
            repo.load()
        except dnf.exceptions.RepoError as error:
            failures.append(str(error))
    return "; ".join(failures)


if __name__ == "__main__":
    asked = json.loads(sys.argv[1])
    known = offered, simulate, cache, download, carry_out, refresh
    verbs = {each.__name__: each for each in known}
    try:
        outcome = ["done", verbs[asked["verb"]](asked)]
    except RefusalError as refusal:
        outcome = list(refusal.args)
    except (dnf.exceptions.Error, OSError) as failure:
        outcome = ["failed", str(failure)]
    sys.stdout.write(f"\n{json.dumps(outcome)}\n")
