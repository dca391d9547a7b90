"""Where messages wait for clients: a client's own queue, a shared subscription's queue, and commands."""
