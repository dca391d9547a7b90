"""`socket`: real ones, on loopback only, and only once the board has joined a network."""

import io
import select
import socket as real

import fake_network
import fake_thread
import world
from fake_modem import modem

AF_INET, SOCK_STREAM, SOCK_DGRAM = real.AF_INET, real.SOCK_STREAM, real.SOCK_DGRAM
_IOCTL_POLL, _IOCTL_CLOSE, _EINVAL, _EHOSTUNREACH = 3, 4, 22, 113
_SILENCE_MS = 20000


def socket(family=AF_INET, kind=SOCK_STREAM):
    return Stream() if kind == SOCK_STREAM else real.socket(family, kind)


class Stream(io.IOBase):
    """A TCP socket as lwIP gives it.

    A write only queues its bytes, which leave while the program waits. Closing does not wait for them, so the radio
    may stop first. A socket in error polls as ready, and shows POLLHUP only to those who ask for it.
    """

    def __init__(self):
        self._socket, self._unsent = real.socket(), b""
        self._poller = select.poll()
        self.setblocking, self.setsockopt = self._socket.setblocking, self._socket.setsockopt

    def connect(self, address):
        if not fake_network.address_works():
            raise OSError(_EHOSTUNREACH)
        self._socket.connect(address)

    def write(self, data):
        self._unsent += bytes(data)
        return len(data)

    def readinto(self, buffer):
        return self._socket.readinto(buffer)

    def close(self):
        self._socket.close()

    def ioctl(self, request, events):
        if request == _IOCTL_CLOSE:
            self.close()
            return 0
        if request != _IOCTL_POLL:
            return -_EINVAL
        while self._unsent and self._wait(select.POLLOUT):
            try:
                self._unsent = self._unsent[self._socket.write(self._unsent) or 0 :]
            except OSError:
                return events
        ready = self._wait(events & (select.POLLIN | select.POLLOUT))
        return events if ready & (select.POLLERR | select.POLLHUP) else ready

    def _wait(self, events):
        """An answer takes none of the board's time. Only a long silence counts."""
        self._poller.register(self._socket, events)
        for _, ready in self._poller.poll(_SILENCE_MS):
            return ready
        world.spend(_SILENCE_MS)
        return 0


def getaddrinfo(host, port, family, kind):
    if not host.startswith("127."):
        world.record("resolve", host)
        if modem.state["mode"] == "data" and not fake_thread.running:
            raise OSError(-202)  # PPP reads the UART only while the main thread runs Python
    address = world.state["hosts"].get(host, host)
    if not fake_network.online or not address.startswith("127."):
        raise OSError(-202)
    if not port:  # the ESP32's form, which a unix socket cannot connect to
        return [(family, kind, 0, "", (address, port))]
    return real.getaddrinfo(address, port, family, kind)


class OutOfMemoryTls:
    """`tls`, and its context, on a board with no memory left for a handshake."""

    PROTOCOL_TLS_CLIENT = 0
    verify_mode = CERT_REQUIRED = 2

    def SSLContext(self, protocol):
        return self

    def load_verify_locations(self, certificate):
        pass

    def wrap_socket(self, sock, **options):
        raise OSError(12)
