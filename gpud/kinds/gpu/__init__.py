"""Whole GPUs: naming them, who uses them, and resetting them. Shared by the kinds that need it."""
