"""What lies under `Database`: the file's format, its migration, its salvage, and the room on its disk."""
