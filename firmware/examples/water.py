"""A command of your own: `{"command":"water","seconds":20}` opens the output `valve` for that long."""


async def run(board, request):
    seconds = request.get("seconds", 10)
    if not 0 < seconds <= 30:
        raise ValueError("seconds must be from 1 to 30")
    pin = board.settings.outputs["valve"]
    board.pins.write(pin, 1)
    await board.sleep_ms(int(seconds * 1000))
    board.pins.write(pin, 0)
    return {"seconds": seconds}
