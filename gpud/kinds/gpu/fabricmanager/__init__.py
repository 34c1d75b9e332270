"""Fabric Manager: its package, configuration, unit and health."""

from gpud.core.kind import kind_in
from gpud.kinds.gpu.fabricmanager.spec import FabricManagerEntry

KIND = kind_in(__name__, FabricManagerEntry)
