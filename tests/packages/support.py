"""Simulated nodes with and without the distribution's packages."""

from gpud.sim import dgx_os, stock_packages
from gpud.sim.package_db import Database
from tests.support.node import Node

TOOLS = "nfs-common", "open-iscsi", "cachefilesd", "sssd-ldap", "sssd-common", "libpam-sss"


def package(*names, **keys):
    more = "".join(f"{key} = {str(value).lower()!r}\n" for key, value in keys.items())
    return f"[[package]]\nnames = {list(names)!r}\n{more}"


def plain(manager="apt", *installed):
    node = Node()
    node.state.package_manager = manager
    stock_packages.register(node.state)
    put_in(node, *installed)
    return node


def put_in(node, *words):
    """As an administrator would, so it is not among gpud's changes."""
    database = Database(node.machine)
    offers = [(word, database.listed(word.partition("=")[0])) for word in words]
    chosen = [next(each for each in listed if each.is_among([word])) for word, listed in offers]
    database.carry_out(database.solve(chosen, (), ()))
    node.forget_changes()


def without_tools(manager="apt"):
    """A DGX whose image has no NFS, iSCSI, cachefilesd or sssd."""
    node = Node(state=dgx_os.build("dgx-h200"))
    database, state = Database(node.machine), node.state
    conffiles = database.listed("cachefilesd")[0].conffiles
    database.carry_out(database.solve((), (*TOOLS, "ldap-utils", "libnss-sss"), ()))
    for path in (*conffiles, "/var/cache/fscache"):
        del state.files[path]
    state.package_manager = manager
    node.forget_changes()
    return node
