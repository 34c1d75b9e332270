"""iSCSI records and logins."""

from gpud.core.kind import kind_in
from gpud.system.iscsi.spec import IscsiEntry

KIND = kind_in(__name__, IscsiEntry)
