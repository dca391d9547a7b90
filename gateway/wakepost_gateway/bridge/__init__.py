"""The bridge to the cloud, with no I/O of its own. Start at `bridge.py`."""
