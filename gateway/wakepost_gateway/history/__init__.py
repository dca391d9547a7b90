"""The history: every reading, count and alarm, kept in `history.db`. Start with `history.py`."""
