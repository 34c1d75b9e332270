"""Kinds that provide software and data to jobs."""
