"""Docker, Podman and the CDI specs."""
