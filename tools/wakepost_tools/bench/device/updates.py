"""Measures updates over the air, on the unix port, with the real commands, gateway and TLS."""

import json
import select
import socket
import socketserver
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from wakepost_gateway.errors import UserError
from wakepost_tools.bench.device.interpreter import HEAP_SIZES_KB, SENSOR, Interpreter
from wakepost_tools.flash.plan import bundle

_MAX_WAKES = 8


class UpdateFigures(NamedTuple):
    routine_heap_kb: int
    heap_kb: (
        int  # The least, from the routine wake's upward, in which a whole firmware arrives with no error.
    )
    firmware_bytes: int  # All the TCP payload of every wake from the offer to the confirmation.
    driver_bytes: int  # The same, less that of the routine report with which it starts.


class _Relay(socketserver.TCPServer):
    """Passes connections on to the gateway, and counts their bytes."""

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self._port = port
        self.bytes = 0

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        with socket.create_connection(("127.0.0.1", self._port)) as gateway, suppress(ConnectionError):
            others = {request: gateway, gateway: request}
            while others:
                for source in select.select(list(others), [], [])[0]:
                    if data := source.recv(65536):
                        self.bytes += len(data)
                        others[source].sendall(data)
                    else:
                        with suppress(OSError):
                            others.pop(source).shutdown(socket.SHUT_WR)


def measure_updates(micropython: Interpreter, board: Path, wakepost: Callable[..., None]) -> UpdateFigures:
    """`board` is a new folder from `flash --output`, with the sensor `steady.py` beside it."""
    settings = json.loads((board / "wakepost.json").read_bytes())
    with _Relay(settings["port"]) as relay:
        Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        (board / "wakepost.json").write_text(json.dumps(settings | {"port": relay.server_address[1]}))
        try:
            return _measure(micropython, board, relay, wakepost)
        finally:
            relay.shutdown()


def _measure(
    micropython: Interpreter, board: Path, relay: _Relay, wakepost: Callable[..., None]
) -> UpdateFigures:
    def update(*options: str, heap_kb: int = 4096) -> int | None:
        """Its bytes, or None if it met an error in that heap."""
        wakepost("update", board.name, *options)
        before, is_clean = relay.bytes, True
        for number in range(_MAX_WAKES):
            is_clean = micropython.wake(board, heap_kb if is_clean else 4096) and is_clean
            if number and json.loads((board / "update/status").read_bytes())["phase"] == "confirmed":
                return relay.bytes - before if is_clean else None
        raise UserError(f"The update was not confirmed in {_MAX_WAKES} wakes.")

    def install_another_release() -> None:
        """Every file of it differs. MicroPython ignores what follows the bytecode."""
        files = bundle.unpack((board / bundle.FILE).read_bytes())
        (board / bundle.FILE).write_bytes(bundle.pack({path: code + b"." for path, code in files.items()}))
        values = json.loads((board / "wakepost.json").read_bytes())
        values["backlog"] = values.get("backlog", 6000) + 1  # So that the board describes itself again.
        (board / "wakepost.json").write_text(json.dumps(values))
        for _ in range(2):
            micropython.wake(board)

    install_another_release()
    routine_kb = micropython.routine_heap_kb(board)
    for heap_kb in range(routine_kb, HEAP_SIZES_KB.stop):
        if firmware_bytes := update("--firmware", "--sensor", "steady.py", heap_kb=heap_kb):
            break
        install_another_release()
    else:
        raise UserError(f"The update did not fit in a heap of {HEAP_SIZES_KB[-1]} kB.")
    (board.parent / "steady.py").write_text(SENSOR.replace("21.37", "21.38"), encoding="utf-8")
    before = relay.bytes
    micropython.wake(board)
    routine_bytes = relay.bytes - before
    if (update_bytes := update("--sensor", "steady.py")) is None:
        raise UserError("The driver's update met an error.")
    return UpdateFigures(routine_kb, heap_kb, firmware_bytes, update_bytes - routine_bytes)
