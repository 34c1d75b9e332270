"""NVML, kept in a short-lived child process because its calls can hang for good."""
