"""The `wakepost` command, and the tools behind it."""
