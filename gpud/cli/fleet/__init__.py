"""The `fleet` commands, and a node's side of them."""
