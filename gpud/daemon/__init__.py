"""The service: when to run the loop, on which file, and how to install it."""
