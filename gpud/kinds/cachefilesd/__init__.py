"""The local cache for NFS mounts with `fsc`."""

from gpud.core.kind import Kind
from gpud.kinds.cachefilesd.plan import plan
from gpud.kinds.cachefilesd.probe import probe
from gpud.kinds.cachefilesd.spec import CacheEntry

KIND = Kind("cachefilesd", (CacheEntry,), probe, plan)
