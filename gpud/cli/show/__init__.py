"""The `show` commands: the node as it is."""
