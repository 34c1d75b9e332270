"""Writing cluster.toml from a live node, or from the file of another tool."""
