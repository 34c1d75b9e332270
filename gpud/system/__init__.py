"""Reading and changing one subsystem of the node. Kinds and guards both build on these."""
