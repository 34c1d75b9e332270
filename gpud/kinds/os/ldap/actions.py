"""The effects of the steps on sssd and NSS."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpud.core.store import RUNTIME_FOLDER
from gpud.host.base import Completed, Host, as_bytes
from gpud.host.errors import DeadlineError, HostError
from gpud.kinds.os.ldap import local_accounts, sssd_conf
from gpud.kinds.os.ldap.spec import EVERYONE, NSSWITCH, SSSD_CONF, LdapEntry
from gpud.system.trust import RequirePrivate
from gpud.system.writing import Replace, back_up

_PASSWORD_FILE = f"{RUNTIME_FOLDER}/ldap-bind"
_NO_SUCH_OBJECT, _BAD_CREDENTIALS, _TOO_MANY = 32, 49, 4


@dataclass(frozen=True)
class TryDirectory:
    """sssd's cache would hide a wrong server, CA or password for hours, so they are tried first."""

    entry: LdapEntry
    ca_file: str
    secret: str | None = field(repr=False)

    def run(self, host: Host) -> None:
        # The password goes to whichever server this CA vouches for.
        RequirePrivate(self.ca_file).run(host)
        if self.secret:
            host.write_text(_PASSWORD_FILE, self.secret, mode=0o600)
        try:
            uri = self._first_to_answer(host)
            groups = () if self.entry.allow_groups == EVERYONE else self.entry.allow_groups
            if missing := [name for name in groups if not self._has_group(host, uri, name)]:
                raise HostError(
                    f"{uri} shows no group {', '.join(missing)} under {self.entry.base}",
                    "correct `allow_groups`, or give a `bind_dn` that may read it",
                )
        finally:
            host.remove(_PASSWORD_FILE)

    def _first_to_answer(self, host: Host) -> str:
        for uri in self.entry.uri:
            answer = self._search(host, uri, "base", "(objectClass=*)")
            if answer.status == 0:
                return uri
            if answer.status == _BAD_CREDENTIALS:
                raise HostError(
                    f"{uri} refuses the password of {self.entry.bind_dn}",
                    "correct `bind_dn`, or what `secret_file` holds",
                )
            if answer.status == _NO_SUCH_OBJECT:
                raise HostError(
                    f"{uri} shows no {self.entry.base}",
                    "correct `base`, or give a `bind_dn` that may read it",
                )
        raise HostError(
            f"no server could be used over verified TLS ({uri}: {answer.complaint})",
            f"check that it is up, and that its certificate has that name and is signed by "
            f"a CA in {self.ca_file}",
        )

    def _has_group(self, host: Host, uri: str, name: str) -> bool:
        answer = self._search(host, uri, "sub", f"(|(cn={name})(sAMAccountName={name}))")
        if answer.status not in (0, _TOO_MANY):
            raise HostError(f"{uri} failed a search: {answer.complaint}", "see the server's log")
        return any(line.startswith("dn:") for line in answer.stdout.splitlines())

    def _search(self, host: Host, uri: str, scope: str, query: str) -> Completed:
        argv = ["ldapsearch", "-x", "-LLL", "-H", uri]
        if uri.startswith("ldap:"):
            argv.append("-ZZ")
        for option in ("tls_reqcert=demand", f"tls_cacert={self.ca_file}", "nettimeout=10"):
            argv += ["-o", option]
        if self.entry.bind_dn:
            argv += ["-D", self.entry.bind_dn, "-y", _PASSWORD_FILE]
        try:
            return host.run(
                [*argv, "-b", self.entry.base, "-s", scope, "-z", "1", query, "1.1"], 30
            )
        except DeadlineError:
            return Completed(255, stderr="it did not answer in time")


@dataclass(frozen=True)
class WriteConf:
    text: str | None = field(repr=False)
    """None removes the file."""
    backup: str | None = None

    def run(self, host: Host) -> None:
        old = host.read_text(SSSD_CONF)
        if old and old.strip() and not sssd_conf.is_ours(old):
            raise HostError(f"someone else has just written {SSSD_CONF}", "apply again")
        if old and self.backup:
            back_up(host, self.backup, as_bytes(sssd_conf.without_secret(old)))
        Replace(SSSD_CONF, self.text, mode=0o600, uid=0, gid=0).run(host)


@dataclass(frozen=True)
class AddToNsswitch:
    backup: str

    def run(self, host: Host) -> None:
        text = host.read_text(NSSWITCH) or ""
        if problem := next(local_accounts.nss_problems(text), None):
            raise HostError(problem.reason, problem.fix)
        Replace(NSSWITCH, local_accounts.with_sss(text), self.backup).run(host)


@dataclass(frozen=True)
class RemoveFromNsswitch:
    databases: tuple[str, ...]
    backup: str

    def run(self, host: Host) -> None:
        text = local_accounts.without_sss(host.read_text(NSSWITCH) or "", self.databases)
        Replace(NSSWITCH, text, self.backup).run(host)
