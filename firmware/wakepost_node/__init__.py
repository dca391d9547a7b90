"""The firmware: what runs on the board, under MicroPython."""
