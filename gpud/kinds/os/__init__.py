"""Kinds that set up the operating system."""
