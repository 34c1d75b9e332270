"""The GPUs, their driver, their fabric and their monitors."""
