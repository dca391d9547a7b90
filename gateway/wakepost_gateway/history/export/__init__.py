"""Exports the history as CSV, JSON Lines or a workbook. Start with `export.py`."""
