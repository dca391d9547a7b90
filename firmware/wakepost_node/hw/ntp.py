"""One request to an NTP server (RFC 4330)."""

import os
import socket
import struct

_EPOCH_S = 2208988800  # from 1900, where NTP starts, to 1970


def unix_time_ms(server: str, port: int, timeout_ms: int) -> int:
    address = socket.getaddrinfo(server, port, socket.AF_INET, socket.SOCK_DGRAM)[0][-1]
    nonce = os.urandom(8)  # the response must echo it, which ties the response to this request
    udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        udp.settimeout(timeout_ms / 1000)
        udp.sendto(b"\x23" + bytes(39) + nonce, address)
        response = udp.recv(48)
    finally:
        udp.close()
    if len(response) < 48 or response[24:32] != nonce or response[0] >> 6 == 3 or not response[1]:
        raise OSError("the server does not know the time")
    seconds, fraction = struct.unpack_from(">IH", response, 40)
    return int((seconds - _EPOCH_S) % 2**32 * 1000 + fraction * 1000 // 65536)  # also after 2036
