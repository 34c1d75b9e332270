"""A simulated DGX behind the Host interface. It shares no logic with the planners."""
