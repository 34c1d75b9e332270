"""What an administrator approves: the whole effect of an apply, bound to what then happens."""
