"""The only importers of `machine`, `network`, `socket` and `time`."""
