"""All I/O. The rest of gpud reaches a node only through `Host`."""
