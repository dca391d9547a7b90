"""Tracks the devices by watching the broker's messages: their status, readings and commands. It does no I/O."""
