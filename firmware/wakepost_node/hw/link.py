"""The connection to the broker, once a network is joined: finding its address, TLS, and NTP."""

import errno
import gc
import socket
import time

from wakepost_node import const
from wakepost_node.hw.tcp import Tcp

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from wakepost_node.settings import Settings

# The ESP32 spins its processor for up to the last 10 ms of any sleep, so a shorter pause would hardly sleep.
_POLL_MS = const(40)
# After its pre-shared key is refused, a device makes this many connections with the certificate before it tries again.
_CERTIFICATE_CONNECTIONS = const(100)


class Link(Tcp):
    """The link of a host that is always on a network. `Wifi` and `Cellular` add joining and leaving one."""

    stops_radio = False  # whether `leave` discards what is still unsent

    def __init__(self, settings: "Settings", root: str) -> None:
        super().__init__()
        self.settings = settings
        self._root = root
        self._address = ""  # where the broker last answered
        self.radio_hint = b""  # up to 32 bytes that a subclass wants to remember until the next wake
        self._wrote_last = False  # whether nothing has been read since the last write
        self._psk_skips = 0  # how many more connections go straight to the certificate
        self.uses_psk = False
        self._trying_psk = False  # whether a handshake with the pre-shared key has yet to succeed
        self.feed: Callable[[], None] = lambda: None  # feeds the watchdog, if there is one

    @property
    def hint(self) -> bytes:
        # a refusal counts only if the broker has answered since
        skips = self._psk_skips if self._address else 0
        return self._address.encode() + b" " + bytes((skips,)) + self.radio_hint

    @hint.setter
    def hint(self, hint: bytes) -> None:
        address, rest = (hint or b" ").split(b" ", 1)  # version 0.1.0 stored the address in the same way
        self._address, self._psk_skips, self.radio_hint = address.decode(), sum(rest[:1]), rest[1:]

    async def join(self, timeout_ms: int) -> None:
        pass

    async def leave(self) -> None:
        pass

    def signal_dbm(self) -> int | None:
        return None

    async def open(self, timeout_ms: int) -> None:
        # The address is kept only if the broker answers there, since another host may have taken it.
        cached, self._address = self._address, ""
        context = self._tls_context() if self.settings.tls else None
        self._trying_psk = self.uses_psk
        self._psk_skips = max(self._psk_skips - 1, 0)
        if cached:
            try:
                return self._dial(cached, timeout_ms, context)
            except OSError:
                if (address := self._look_up()) == cached:
                    raise
        else:
            address = self._look_up()
        return self._dial(address, timeout_ms, context)

    async def write(self, data: bytes | memoryview, timeout_ms: int) -> None:
        self._wrote_last = False
        try:
            self.send(data, timeout_ms)
        except OSError as error:
            # The first write does the handshake, so any failure of it but a timeout is taken as a refusal.
            if self._trying_psk and self.settings.ca and error.errno != errno.ETIMEDOUT:
                self._psk_skips, self.uses_psk = _CERTIFICATE_CONNECTIONS, False
            raise
        self._trying_psk = False
        self._wrote_last = True

    def close(self) -> None:
        """After DISCONNECT, waits for the broker to close first, which shows that it has arrived."""
        if self._wrote_last and self.stops_radio:
            try:
                self.recv(memoryview(bytearray(1)), self.settings.timeout_s * 100)
            except OSError:
                pass
        super().close()

    def recv(self, buffer: memoryview, timeout_ms: int) -> int:
        self._wrote_last = False
        self.feed()  # `_wait` may never run in a long drain, if each response has already arrived
        count = super().recv(buffer, timeout_ms)
        if count:
            self._address = self._dialled
        return count

    async def network_time_ms(self, timeout_ms: int) -> int:
        from wakepost_node.hw.ntp import unix_time_ms

        host, _, port = str(self.settings.ntp).partition(":")
        return unix_time_ms(self.resolve(host), int(port or 123), timeout_ms)

    def resolve(self, host: str) -> str:
        """The ESP32 asks mDNS for a name that ends in `.local`."""
        address = socket.getaddrinfo(host, 0, socket.AF_INET, socket.SOCK_STREAM)[0][-1]
        # On unix it is a packed `sockaddr_in`.
        return address[0] if isinstance(address, tuple) else "%d.%d.%d.%d" % tuple(address[4:8])

    def pause(self, duration_ms: int = _POLL_MS) -> None:
        self.feed()
        time.sleep_ms(duration_ms)

    def _wait(self, event: int, deadline_ms: int) -> int:
        while (now_ms := self.ticks_ms()) < deadline_ms:
            self.feed()
            if events := super()._wait(event, min(deadline_ms, now_ms + 1000)):
                return events
        return 0

    def _look_up(self) -> str:
        self.feed()
        try:
            return self.resolve(self.settings.host)
        except OSError:
            if not self.settings.address:
                raise OSError("cannot find " + self.settings.host)
            return self.settings.address

    def _dial(self, address: str, timeout_ms: int, context: "Any") -> None:
        self._dialled = address
        settings = self.settings
        # TLS must name a server. With a key of our gateway's the name goes unread, so one letter saves bytes.
        name = "w" if self.uses_psk and not settings.psk_identity else settings.server_name
        self.dial(address, settings.port, timeout_ms, context, name)

    def _tls_context(self) -> "Any":
        gc.collect()  # the handshake needs memory that the heap would otherwise grow into
        settings = self.settings
        if settings.psk and not self._psk_skips:
            from wakepost_node.hw.psk import psk_context

            try:
                context = psk_context(settings.psk_identity or settings.name, bytes.fromhex(settings.psk))
                self.uses_psk = True
                return context
            except AttributeError:  # MicroPython before 1.29
                pass
        from wakepost_node.hw.tls_context import from_certificate_files

        self.uses_psk = False
        return from_certificate_files(settings, self._root)
