"""Slurm: its jobs, the drain around a GPU change, and the node's GRES.

The GPU kinds import this package, so its own `Kind` is in `kind.py`.
"""
