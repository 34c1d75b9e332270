"""The local cache for NFS mounts with `fsc`."""

from gpud.core.kind import kind_in
from gpud.system.cachefilesd.spec import CacheEntry

KIND = kind_in(__name__, CacheEntry)
