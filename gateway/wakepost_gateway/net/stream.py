"""Connects an accepted TCP or TLS socket to a broker `Connection`."""

import asyncio
from typing import cast

from wakepost_gateway.config.schema import Listener
from wakepost_gateway.net.driver import Driver
from wakepost_gateway.net.reader import SocketReader
from wakepost_gateway.runtime.memory import SMALL_BYTES

LINGER_S = 2


class Stream(SocketReader):
    """The asyncio protocol that feeds a `Connection`, and also the transport that the connection writes to."""

    def __init__(self, driver: Driver, listener: Listener) -> None:
        super().__init__(driver.core.services.memory)
        self._driver = driver
        self._listener = listener
        self._closing = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(
            SMALL_BYTES
        )  # Beyond this, the channel counts what is buffered.
        address = (transport.get_extra_info("peername") or ("?",))[0]
        common_name = transport.get_extra_info("common_name", "")
        psk_identity = transport.get_extra_info("psk_identity", "")
        self._driver.turn()
        self._connection = self._driver.core.broker.new_connection(
            self, address, bool(self._listener.anonymous), common_name, psk_identity, self._listener.label
        )

    def data_received(self, data: bytes) -> None:
        if self._driver.crashed.done():
            return
        self._driver.turn()
        self._connection.receive(data)
        if self._connection.waiting:
            self._pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._driver.turn()
        self._closing = True
        if not self._driver.crashed.done():
            self._connection.lost()
        del self._connection

    def pause_writing(self) -> None:
        self._connection.channel.pause()

    def resume_writing(self) -> None:
        self._driver.turn()
        self._connection.channel.resume()

    def write(self, data: bytes) -> None:
        if not self._closing and not self._transport.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        transport = self._transport
        if self._closing or transport.is_closing():
            return
        self._closing = True
        if self._connection.closed_by_broker and transport.can_write_eof():
            # The client may still be sending. A full close would reset the socket before it had read the reason code.
            transport.write_eof()
            asyncio.get_running_loop().call_later(LINGER_S, transport.abort)
        else:
            if transport.get_write_buffer_size():
                asyncio.get_running_loop().call_later(LINGER_S, transport.abort)
            transport.close()

    def _pause_reading(self) -> None:
        if not self._transport.is_closing():
            self._transport.pause_reading()
            self._connection.on_resume = self._resume_reading

    def _resume_reading(self) -> None:
        if not self._transport.is_closing():
            self._transport.resume_reading()
