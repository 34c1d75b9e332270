"""The driver and the GPUs themselves, which only `gpud doctor` looks at."""
