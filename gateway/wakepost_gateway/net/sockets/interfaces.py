"""What a socket and its user ask of each other. The methods mean what they do in asyncio."""

from collections.abc import Callable
from typing import Final, Protocol

READ_BYTES: Final = 256_000
BACKLOG: Final = 8192  # A whole fleet may reconnect at once.

READ_BUFFER = memoryview(bytearray(READ_BYTES))  # All sockets share it: each read is copied out at once.


class Transport(Protocol):
    """An accepted socket, or TLS over one."""

    def write(self, data: bytes, /) -> None: ...

    def get_write_buffer_size(self) -> int: ...

    def pause_reading(self) -> None: ...

    def resume_reading(self) -> None: ...

    def write_eof(self) -> None:
        """Ends the output after sending what is buffered. Reading continues."""

    def close(self) -> None:
        """Stops reading, and closes after sending what is buffered."""

    def abort(self) -> None:
        """Closes at once."""

    def is_closing(self) -> bool: ...


class Receiver(Protocol):
    """Gets the events of one transport."""

    def data_received(self, data: bytes, /) -> None:
        """Reads are smaller while memory is short, since a client that has to wait holds its last one."""

    def pause_writing(self) -> None:
        """Called from within a `write` that leaves more than `SMALL_BYTES` buffered."""

    def resume_writing(self) -> None: ...

    def connection_lost(self) -> None:
        """Called once, whoever closed it, and never from within one of the transport's methods."""


NewReceiver = Callable[[Transport, str], Receiver]  # Takes a new transport, and its peer's IP address.
