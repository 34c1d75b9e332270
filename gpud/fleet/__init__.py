"""Many nodes at once: gpud's ordinary commands, run over the administrator's own SSH set-up."""
