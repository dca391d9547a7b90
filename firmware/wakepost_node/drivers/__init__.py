"""One kind of sensor each: `UNITS`, and `async def read(board, options)`."""
