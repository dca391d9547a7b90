"""The latest commits, until they are folded into SQLite: their log on disk, and their values in memory."""
