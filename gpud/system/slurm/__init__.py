"""Slurm: its controller, its jobs, the node's GRES and the drain."""
