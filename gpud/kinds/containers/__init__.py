"""Containers: which are bound to which devices, restarting them, and the CDI specs.

The GPU kinds import this package, so its own `Kind` is in `kind.py`.
"""
