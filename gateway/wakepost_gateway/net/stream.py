"""Connects an accepted TCP or TLS socket to a broker `Connection`."""

import asyncio
from typing import cast

from wakepost_gateway.net.driver import Driver

MAX_UNSAVED_BYTES = 8_000_000
LINGER_S = 2


class Stream(asyncio.Protocol):
    """The asyncio protocol that feeds a `Connection`, and also the transport that the connection writes to."""

    def __init__(self, driver: Driver, anonymous: bool) -> None:
        self._driver = driver
        self._anonymous = anonymous
        self._closing = False
        self._log = driver.core.services.log

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        address = (transport.get_extra_info("peername") or ("?",))[0]
        common_name = transport.get_extra_info("common_name", "")
        psk_identity = transport.get_extra_info("psk_identity", "")
        self._driver.turn()
        self._connection = self._driver.core.broker.new_connection(
            self, address, self._anonymous, common_name, psk_identity
        )

    def data_received(self, data: bytes) -> None:
        if self._driver.crashed.done():
            return
        self._driver.turn()
        unsaved_before = self._log.unsaved_bytes
        self._connection.receive(data)
        if self._log.unsaved_bytes > max(unsaved_before, MAX_UNSAVED_BYTES):
            # This client publishes faster than the disk can commit, so stop reading until the next commit ends.
            self._transport.pause_reading()
            self._driver.after_commit.append(self._resume_reading)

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

    def _resume_reading(self) -> None:
        if not self._transport.is_closing():
            self._transport.resume_reading()
