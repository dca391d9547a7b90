"""The cores on a real machine: the event loop, sockets, clocks and the commit thread."""
