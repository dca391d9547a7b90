"""What every core needs besides the store: a clock, timers, events, and the host that supplies the time."""
