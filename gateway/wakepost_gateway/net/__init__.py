"""Runs the core, which does no I/O, on a real machine: the event loop, sockets, clocks and the commit thread."""
