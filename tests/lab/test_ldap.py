"""[ldap], with real slapd, sssd, PAM and NFS."""

import pytest

from .node import actions
from .storage import storage_servers  # noqa: F401

HOME = "/etc/ldap/lab"
BASE = "dc=example,dc=org"
SECRET, SECRET_FILE = "r3ad #only; %s", "/etc/gpud/ldap.secret"
EXPORT, MOUNT = "/srv/ldap-homes", "/mnt/ldap-homes"

SLAPD_CONF = f"""\
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema
modulepath /usr/lib/ldap
moduleload back_mdb
TLSCertificateFile {HOME}/server.pem
TLSCertificateKeyFile {HOME}/server.key
database mdb
suffix "{BASE}"
directory {HOME}
security tls=1
access to attrs=userPassword by anonymous auth
access to * by users read
"""
ENTRIES = [
    f"dn: {BASE}\nobjectClass: domain\ndc: example",
    f"dn: cn=reader,{BASE}\nobjectClass: person\ncn: reader\nsn: reader\nuserPassword: {SECRET}",
]
for name, number, group in ("ana", 5001, "gpu-users"), ("bo", 5002, "guests"):
    ENTRIES += [
        f"dn: uid={name},{BASE}\nobjectClass: account\nobjectClass: posixAccount\nuid: {name}\n"
        f"cn: {name}\nuidNumber: {number}\ngidNumber: 5000\nhomeDirectory: /home/{name}\n"
        f"userPassword: pw-{name}",
        f"dn: cn={group},{BASE}\nobjectClass: posixGroup\ncn: {group}\n"
        f"gidNumber: {number + 1000}\nmemberUid: {name}",
    ]


def section(uri="ldaps://dgx-lab", ca="server", group="gpu-users"):
    return (
        f'[ldap]\nuri = "{uri}"\nbase = "{BASE}"\nallow_groups = "{group}"\n'
        f'ca_file = "{HOME}/{ca}.pem"\nbind_dn = "cn=reader,{BASE}"\n'
        f'secret_file = "{SECRET_FILE}"\n'
    )


@pytest.fixture
def directory(guest, node):
    """And a node whose NSS does not know sssd yet, with a local account."""
    guest.write(f"{HOME}/slapd.conf", SLAPD_CONF)
    guest.write(f"{HOME}/entries.ldif", "\n\n".join(ENTRIES) + "\n")
    guest.write(SECRET_FILE, f"{SECRET}\n", 0o600)
    try:
        guest.run(
            f"set -e; cd {HOME}; cp /etc/nsswitch.conf .; sed -i 's/ sss//' /etc/nsswitch.conf;"
            " useradd -M local-admin; for name in server stranger; do openssl req -x509 -nodes"
            " -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=dgx-lab"
            " -addext subjectAltName=DNS:dgx-lab -keyout $name.key -out $name.pem; done;"
            " slapadd -f slapd.conf -l entries.ldif;"
            f" systemd-run -q -u lab-slapd -p Type=forking slapd -f {HOME}/slapd.conf"
            " -h 'ldaps://127.0.1.1 ldap://127.0.1.1'"
        )
        yield
    finally:
        guest.run(
            "systemctl stop sssd lab-slapd; systemctl disable --no-reload sssd sssd-nss.socket;"
            f" cp {HOME}/nsswitch.conf /etc; userdel local-admin;"
            f" rm -rf {HOME} /etc/sssd/sssd.conf /var/lib/sss/{{db,mc}}/*",
            check=False,
        )


@pytest.fixture
def nfs_mount(guest, storage_servers):  # noqa: F811
    guest.run(
        f"set -e; mkdir -p {EXPORT} {MOUNT}; chmod 1777 {EXPORT};"
        f" exportfs -o rw,no_root_squash,no_subtree_check 127.0.0.1:{EXPORT};"
        f" mount -t nfs -o vers=4.2 127.0.0.1:{EXPORT} {MOUNT}"
    )
    yield
    guest.run(f"umount {MOUNT}; exportfs -u 127.0.0.1:{EXPORT}; rm -r {EXPORT}; rmdir {MOUNT}")


def admitted(guest, users="ana bo local-admin root"):
    script = f"for user in {users}; do pamtester login $user acct_mgmt >&2 && echo $user; done"
    return guest.run(script, check=False).stdout.split()


def test_directory_users_own_files_on_nfs_and_only_allowed_ones_log_in(
    guest, node, directory, nfs_mount
):
    for untrusted in (section(ca="stranger"), section(uri="ldap://127.0.1.1")):
        node.configure(untrusted)
        assert "verified TLS" in node.apply(status=1)["blocked"][0]["reason"]
    guest.run("! test -e /etc/sssd/sssd.conf && ! id ana")

    folder = f'[[file]]\npath = "{MOUNT}/ana"\nstate = "directory"\nowner = "ana"\nmode = "0700"\n'
    node.configure(section() + folder)
    node.mark_journal()
    results = [node.apply(), node.gpud("plan --check")]
    guest.run(f"runuser -u ana touch {MOUNT}/ana/notes && ! runuser -u bo ls {MOUNT}/ana")
    owners = guest.run(f"stat -c %U:%u {MOUNT}/ana/notes {EXPORT}/ana/notes").stdout
    assert owners.split() == ["ana:5001"] * 2
    assert admitted(guest) == ["ana", "local-admin", "root"]
    guest.run("echo pw-ana | pamtester login ana authenticate")

    # With StartTLS, and with a responder that its socket starts, as Ubuntu ships it.
    guest.run("systemctl enable sssd-nss.socket")
    node.configure(section(uri="ldap://dgx-lab", group="guests") + folder)
    results.append(node.apply("restart"))
    assert actions(results[-1]) == ["check-directory", "write-file", "restart-unit"]
    assert admitted(guest) == ["bo", "local-admin", "root"]
    kept = guest.run("find /{var/lib,run}/gpud-reconcile -type f -exec cat {} +").stdout
    assert "simple_allow_groups" in kept
    assert SECRET not in f"{results} {kept} {node.journal()}"

    # sssd verifies by itself too, and not only gpud's trial.
    guest.run(
        f"systemctl stop sssd; rm /var/lib/sss/{{db,mc}}/*;"
        f" cp {HOME}/stranger.pem {HOME}/server.pem; systemctl start sssd"
    )
    assert "finds no group guests" in node.gpud("plan --only ldap")["blocked"][0]["reason"]

    guest.run("systemctl stop sssd lab-slapd")
    assert admitted(guest) == ["local-admin", "root"]
    assert "sssd-dead" in [fault["code"] for fault in node.gpud("doctor", 3)["faults"]]
