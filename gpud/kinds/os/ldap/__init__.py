"""Users and groups from an LDAP directory, through sssd."""

from gpud.core.kind import kind_in
from gpud.kinds.os.ldap.spec import LdapEntry

KIND = kind_in(__name__, LdapEntry)
