"""The built-in sensor drivers. Each has `UNITS` and `async def read(board, options)`."""
