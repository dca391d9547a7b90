"""Decides whom to tell of what, and when. `process/notifications.py` does the sending."""
