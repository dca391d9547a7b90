"""Connects an accepted TCP or TLS socket to a broker `Connection`."""

import asyncio
from contextlib import suppress
from typing import Final

from wakepost_gateway.config.schema import Listener
from wakepost_gateway.net.driver import Driver
from wakepost_gateway.net.sockets.interfaces import Transport

LINGER_S: Final = 2  # How long a closing connection may take to send what is left.


class Stream:
    """The `Receiver` that feeds a `Connection`, and also the transport that the connection writes to."""

    __deletable__ = ("_connection",)  # For mypyc.

    def __init__(
        self,
        driver: Driver,
        listener: Listener,
        transport: Transport,
        address: str,
        common_name: str = "",
        psk_identity: str = "",
    ) -> None:
        self._driver = driver
        self._transport = transport
        self._closing = False
        driver.turn()
        self._connection = driver.core.broker.new_connection(
            self, address, bool(listener.anonymous), common_name, psk_identity, listener.label
        )

    def data_received(self, data: bytes) -> None:
        if self._driver.crashed.done():
            return
        self._driver.turn()
        self._connection.receive(data)
        if self._connection.waiting:
            self._pause_reading()

    def connection_lost(self) -> None:
        self._driver.turn()
        self._closing = True
        if not self._driver.crashed.done():
            self._connection.lost()
        del self._connection  # It refers to this stream, and the garbage collector runs rarely.

    def pause_writing(self) -> None:
        self._connection.channel.pause()

    def resume_writing(self) -> None:
        self._driver.turn()
        self._connection.channel.resume()

    def write(self, data: bytes) -> None:
        if not self._closing and not self._transport.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        if self._closing:
            return
        self._closing, transport = True, self._transport
        if self._connection.closed_by_broker and not transport.is_closing():
            # The client may still be sending. A full close would reset the socket before it had read the reason code.
            with suppress(OSError):  # asyncio's transports raise this if the client has just gone.
                transport.write_eof()
        else:
            transport.close()
        if not transport.is_closing() or transport.get_write_buffer_size():
            asyncio.get_running_loop().call_later(LINGER_S, transport.abort)

    def _pause_reading(self) -> None:
        if not self._transport.is_closing():
            self._transport.pause_reading()
            self._connection.on_resume = self._resume_reading

    def _resume_reading(self) -> None:
        if not self._transport.is_closing():
            self._transport.resume_reading()
