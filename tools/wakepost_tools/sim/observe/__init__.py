"""Watching a run: the packets on each connection, and what became of each message."""
