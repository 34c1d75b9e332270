"""Fabric Manager: its package, configuration, unit and health."""

from gpud.core.kind import Kind
from gpud.kinds.fabricmanager.plan import plan
from gpud.kinds.fabricmanager.probe import probe
from gpud.kinds.fabricmanager.spec import FabricManagerEntry

KIND = Kind("fabricmanager", (FabricManagerEntry,), probe, plan)
