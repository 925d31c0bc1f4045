"""The Matrix type: it checks arguments, allocates, and calls a kernel."""
