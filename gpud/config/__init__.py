"""From cluster.toml to what one node should be, with every error located."""
