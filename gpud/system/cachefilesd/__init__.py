"""The NFS cache."""
