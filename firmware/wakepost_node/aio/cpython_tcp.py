"""The socket of `aio.tcp`, for CPython's asyncio."""

from typing import Any

# The firmware's types are checked against MicroPython's modules of these names.
asyncio: Any = __import__("asyncio")
tls: Any = __import__("ssl")
time: Any = __import__("time")

_BUFFER_SIZE = 65536


class Tcp:
    _writer: Any = None

    def ticks_ms(self) -> int:
        return int(time.monotonic() * 1000)

    async def dial(self, client: Any) -> None:
        options = {}
        if client.ssl:
            options["ssl"] = await asyncio.to_thread(_context, client.ssl, client.ssl_params, client.verify)
            options["server_hostname"] = client.ssl_params.get("server_hostname", client.server)
        self._reader, self._writer = await asyncio.open_connection(client.server, client.port, **options)
        self._writer.transport.set_write_buffer_limits(_BUFFER_SIZE)

    def write(self, data: memoryview) -> int:
        """Returns how much it took, and never waits."""
        if self._writer.is_closing():
            raise OSError("the connection is closed")
        if self._writer.transport.get_write_buffer_size() > _BUFFER_SIZE:
            return 0
        self._writer.write(part := bytes(data[:_BUFFER_SIZE]))
        return len(part)

    async def readinto(self, buffer: memoryview) -> int:
        data = await self._reader.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    async def drain(self) -> None:
        await self._writer.drain()
        await asyncio.sleep(0)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None


def _context(ssl: Any, params: dict[str, Any], verify: bool) -> Any:
    if "psk_key" in params or "cert" in params:
        raise ValueError("on CPython, pass an ssl.SSLContext that holds the client's certificate or key")
    if not isinstance(ssl, tls.SSLContext):
        ca = params.get("cadata")
        ssl = tls.create_default_context(
            cadata=ca.decode() if isinstance(ca, bytes) and b"-----" in ca else ca
        )
    if not verify:
        ssl.check_hostname = False
        ssl.verify_mode = tls.CERT_NONE
    elif ssl.verify_mode != tls.CERT_REQUIRED:
        raise ValueError("set the context's verify_mode to CERT_REQUIRED, or pass verify=False")
    return ssl
