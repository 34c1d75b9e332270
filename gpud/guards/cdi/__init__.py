"""NVIDIA's CDI specs, which name each device for containers and do not follow a MIG change."""

from gpud.core.kind import kind_in

KIND = kind_in(__name__)
