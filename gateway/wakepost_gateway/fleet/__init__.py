"""What the gateway knows of its devices, from watching the broker. None of it does I/O."""
