"""Kinds that set up the GPUs."""
