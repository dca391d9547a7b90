"""`socket`: real ones, on loopback only, and only once the board has joined a network."""

import socket as real

import fake_network
import fake_thread
import world
from fake_modem import modem

AF_INET, SOCK_STREAM, SOCK_DGRAM = real.AF_INET, real.SOCK_STREAM, real.SOCK_DGRAM
socket = real.socket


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

    def SSLContext(self, protocol):
        return self

    def load_verify_locations(self, certificate):
        pass

    def wrap_socket(self, sock, **options):
        raise OSError(12)
