"""Solving and linking with py-rattler. Only a job's process imports this."""

from __future__ import annotations

import asyncio
import hashlib
import json
import os
import re
import shlex
import time
from collections.abc import Callable, Coroutine, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import rattler
from rattler import exceptions, shell
from rattler.package_streaming import download_to_path

from gpud.host.base import Host
from gpud.host.envs.base import Download, Wanted
from gpud.host.errors import HostError
from gpud.host.files import explained

T = TypeVar("T")

_SOLVE_DEADLINE = 900.0
_COMPILE_DEADLINE = 3600.0
_DETECT_DEADLINE = 60.0
_PROGRESS_SECONDS = 2.0
_REFUSED = re.compile(r"\b(401 Unauthorized|403 Forbidden|451 Unavailable)")


class Conda:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._progress = host.envs.report_stage
        self._records: dict[str, rattler.RepoDataRecord] = {}

    @cached_property
    def _client(self) -> rattler.Client:
        return rattler.Client.from_config(rattler.Config.from_toml('tls-root-certs = "system"'))

    def solve(self, wanted: Wanted, cache: str) -> list[Download]:
        channels, preferred = wanted.channels, wanted.preferred
        # In a child, so that the build does not keep the GPUs open.
        found = self._host.isolated("the driver", _DETECT_DEADLINE, partial(_virtual, wanted.cuda))
        virtual = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString(build)
            )
            for name, version, build in found
        ]
        specs = [rattler.MatchSpec(spec) for spec in wanted.specs]
        gateway = rattler.Gateway(Path(cache, "repodata"), client=self._client)
        # A channel's own metadata could otherwise bring in channels that nobody declared.
        only_declared: dict[str, Any] = {"channel_relations": "disabled"}
        listed = []
        for channel in channels:
            names = [*preferred, *(spec.name.normalized or "" for spec in specs)]
            query = gateway.query(
                [channel], [rattler.Subdir.current(), "noarch"], names, False, **only_declared
            )
            listed += [record for group in _from(channel, query) for record in group]
        kept = [record for record in listed if preferred.get(record.name.normalized) == record.url]
        solving = rattler.solve(
            channels, specs, gateway, None, kept, virtual_packages=virtual, **only_declared
        )
        try:
            records = _from(", ".join(channels), solving)
        except exceptions.SolverError as error:
            cure = "loosen or correct `packages`, or add the channel that has them"
            if "__cuda" in str(error):
                cure = 'to build for a driver that this node lacks, add a key like cuda = "12.4"'
            raise HostError(f"no set of packages fits: {_one_line(error)}", cure) from error
        self._records = {record.url: record for record in records}
        return [
            Download(record.url, record.size or 0, os.path.isdir(f"{cache}/pkgs/{_stem(record)}"))
            for record in records
        ]

    def fetch(self, pinned: Sequence[str], cache: str) -> list[Download]:
        downloads = []
        for number, line in enumerate(pinned, 1):
            url, _, wanted = line.partition("#")
            self._progress(f"fetching package {number} of {len(pinned)}")
            record = self._records[url] = self._fetch(url, wanted.rpartition(":")[2], cache)
            if record.subdir not in ("noarch", here := str(rattler.Subdir.current())):
                raise HostError(
                    f"{url} is for {record.subdir}, and this node is {here}",
                    f"write the lock file for {here}",
                )
            downloads.append(Download(url, record.size or 0, cached=False))
        return downloads

    def _fetch(self, url: str, wanted: str, cache: str) -> rattler.RepoDataRecord:
        def read() -> rattler.RepoDataRecord:
            record = _from(url, rattler.RepoDataRecord.from_package_archive(path))
            record.md5 = _md5(path)
            return record

        def is_right(record: rattler.RepoDataRecord) -> bool:
            return wanted in [each.hex() for each in (record.md5, record.sha256) if each]

        path = Path(unquote(urlsplit(url).path))
        if not url.startswith("file:"):
            path = Path(cache, "archives", path.name)
            if wanted and path.exists() and is_right(record := read()):
                return record
            with explained("write", str(path)):
                path.parent.mkdir(exist_ok=True)
                draft = path.with_name(f"draft-{os.getpid()}")
                _from(url, download_to_path(self._client, url, draft), deadline=None)
                draft.rename(path)
        record = read()
        if wanted and not is_right(record):
            raise HostError(
                f"{url} does not have the hash that the lock file gives",
                "check the mirror, or write the lock file again",
            )
        return record

    def install(self, downloads: Sequence[Download], prefix: str, cache: str) -> None:
        records = [self._records[each.url] for each in downloads]
        reporter = _Reporter(self._progress, len(records))  # type: ignore[abstract]
        # Envs are hard links into the cache, so an edit in an env is also an edit of the cache.
        packages = rattler.PackageCache.new_layered(
            [f"{cache}/pkgs"], validation_mode=rattler.ValidationMode.full()
        )
        installing = rattler.install(
            records,
            prefix,
            execute_link_scripts=True,
            show_progress=False,
            client=self._client,
            reporter=reporter,
            package_cache=packages,
        )
        try:
            asyncio.run(installing)
        except (exceptions.InstallerError, exceptions.IoError) as error:
            raise HostError(_one_line(error), "check the channel and the disk") from error
        if reporter.failed_scripts:
            raise HostError(
                f"the post-link script of {', '.join(reporter.failed_scripts)} failed",
                "choose another version of that package",
            )
        for download, record in zip(downloads, records, strict=True):
            if record.url != download.url:
                _note_origin(Path(prefix, "conda-meta", f"{_stem(record)}.json"), download.url)
        self._compile(prefix, [record for record in records if record.noarch.python])

    def _compile(self, prefix: str, records: Sequence[rattler.RepoDataRecord]) -> None:
        """These come without bytecode, which users could not write. Some may not compile."""
        if not records:
            return
        self._progress("compiling Python files")
        listing = Path(prefix, ".gpud-sources")
        with explained("write", str(listing)):
            metas = (Path(prefix, "conda-meta", f"{_stem(record)}.json") for record in records)
            paths = (path for meta in metas for path in json.loads(meta.read_bytes())["files"])
            listing.write_text("".join(f"{prefix}/{p}\n" for p in paths if p.endswith(".py")))
            argv = [f"{prefix}/bin/python", "-I", "-m", "compileall", "-qq", "-i", str(listing)]
            self._host.envs.run(argv, {}, _COMPILE_DEADLINE)
            listing.unlink()

    def activation(self, prefix: str) -> str:
        script = shell.activate(Path(prefix), shell.ActivationVariables(), shell.Shell.bash).script
        # rattler repeats this process's PATH there, which would hide a module's programs.
        path = f'export PATH={shlex.quote(prefix)}/bin:"$PATH"'
        return re.sub(r"(?m)^export PATH=.*", lambda _: path, script, count=1)


class _Reporter(rattler.InstallerReporter):
    """The protocol's other methods do nothing, which mypy takes for abstract."""

    def __init__(self, progress: Callable[[str], None], total: int) -> None:
        self._progress = progress
        self._total = total
        self._linked = 0
        self._said = time.monotonic()
        self._scripts: list[str] = []
        self.failed_scripts: list[str] = []

    def on_link_complete(self, index: int) -> None:
        self._linked += 1
        if time.monotonic() - self._said > _PROGRESS_SECONDS:
            self._said = time.monotonic()
            self._progress(f"installing conda packages, {self._linked} of {self._total} done")

    def on_post_link_start(self, package_name: str, script_path: str) -> int:
        self._scripts.append(package_name)
        return len(self._scripts) - 1

    def on_post_link_complete(self, index: int, success: bool) -> None:
        if not success:
            self.failed_scripts.append(self._scripts[index])


def _virtual(cuda: str | None) -> list[tuple[str, str, str]]:
    overrides = rattler.VirtualPackageOverrides(
        cuda=rattler.Override.string(cuda) if cuda else None
    )
    found = [each.into_generic() for each in rattler.VirtualPackage.detect(overrides)]
    return [(each.name.normalized, str(each.version), str(each.build_string)) for each in found]


def _from(
    source: str, request: Coroutine[Any, Any, T], deadline: float | None = _SOLVE_DEADLINE
) -> T:
    try:
        return asyncio.run(asyncio.wait_for(request, deadline))
    except exceptions.SolverError:
        raise
    # rattler's errors have no base class of their own.
    except Exception as error:
        if refusal := _REFUSED.search(str(error)):
            raise HostError(
                f"{source} refuses access ({refusal[1]})",
                "gpud accepts no terms for you: arrange access for the owner (~/.netrc), or "
                "declare another channel",
            ) from error
        raise HostError(
            f"cannot read {source}: {_one_line(error) or 'it does not answer'}",
            "check its address, the network and the proxy variables",
        ) from error


def _md5(path: Path) -> bytes:
    checksum = hashlib.md5(usedforsecurity=False)
    with explained("read", str(path)), path.open("rb") as file:
        while chunk := file.read(1 << 20):
            checksum.update(chunk)
    return checksum.digest()


def _stem(record: rattler.RepoDataRecord) -> str:
    return f"{record.name.normalized}-{record.version}-{record.build}"


def _note_origin(path: Path, url: str) -> None:
    """What was installed from a download must name its channel, as conda's records do."""
    with explained("write", str(path)):
        origin = {"url": url, "channel": url.rsplit("/", 2)[0]}
        path.write_text(json.dumps({**json.loads(path.read_bytes()), **origin}, indent=2))


def _one_line(error: Exception) -> str:
    return " ".join(re.sub("[\u2500-\u257f]", " ", str(error)).split())
