"""One question to an NTP server (RFC 4330)."""

import os
import socket
import struct

_EPOCH_S = 2208988800


def unix_time_ms(server: str, port: int, timeout_ms: int) -> int:
    address = socket.getaddrinfo(server, port, socket.AF_INET, socket.SOCK_DGRAM)[0][-1]
    stamp = os.urandom(8)  # the answer must echo it, which shows that it answers this request
    udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        udp.settimeout(timeout_ms / 1000)
        udp.sendto(b"\x23" + bytes(39) + stamp, address)
        answer = udp.recv(48)
    finally:
        udp.close()
    if len(answer) < 48 or answer[24:32] != stamp or answer[0] >> 6 == 3 or not answer[1]:
        raise OSError("the server does not know the time")
    seconds, fraction = struct.unpack_from(">IH", answer, 40)
    return int((seconds - _EPOCH_S) % 2**32 * 1000 + fraction * 1000 // 65536)  # also after 2036
