"""Kinds that set up storage."""
