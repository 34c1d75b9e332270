"""Users and groups from an LDAP directory, through sssd."""

from gpud.core.kind import Kind
from gpud.kinds.ldap.plan import plan
from gpud.kinds.ldap.probe import probe
from gpud.kinds.ldap.spec import LdapEntry

KIND = Kind("ldap", (LdapEntry,), probe, plan)
