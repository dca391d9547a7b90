"""Time and reporting, without I/O: the clock, timers, operator events, and the interface to the host machine."""
