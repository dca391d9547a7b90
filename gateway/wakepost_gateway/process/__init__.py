"""The gateway as a running program: start-up and shutdown, signals, and the log."""
