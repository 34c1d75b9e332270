"""systemd units: their state, drop-ins and steps. Shared by the kinds that need them."""
