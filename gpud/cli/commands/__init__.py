"""Each function here is one command: it takes an `Invocation` and returns the exit status."""
