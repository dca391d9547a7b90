"""Durable state: the records, the journal that gathers changes to them, and SQLite."""
