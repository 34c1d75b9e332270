"""iSCSI records and logins."""

from gpud.core.kind import Kind
from gpud.kinds.iscsi.plan import plan
from gpud.kinds.iscsi.probe import probe
from gpud.kinds.iscsi.spec import IscsiEntry

KIND = Kind("iscsi", (IscsiEntry,), probe, plan)
