"""Counts a TCP connection's bytes as a carrier does: whole IP packets in both directions, retransmissions included."""

import socket
import struct
import sys

IP_HEADER_BYTES = {socket.AF_INET: 20, socket.AF_INET6: 40}
TCP_HEADER_BYTES = 20
TIMESTAMP_BYTES = 12  # A TCP option that is in every segment if both ends support it.
TIMESTAMPS_AGREED = 1
# From Linux's `struct tcp_info`: options, bytes_received, segs_out, segs_in and bytes_sent.
TCP_INFO = struct.Struct("=5xB122xQII56xQ")


def billed_bytes(connection: socket.socket) -> int:
    """The total so far, by the kernel's counters. Only Linux has them."""
    if sys.platform != "linux":
        return 0
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO.size)
    options, received, segments_out, segments_in, sent = TCP_INFO.unpack(info)
    # Until the peer has sent data, the segments are mostly SYN, which carries all the options.
    timestamps = options & TIMESTAMPS_AGREED or not received
    header = IP_HEADER_BYTES[connection.family] + TCP_HEADER_BYTES + TIMESTAMP_BYTES * timestamps
    return int(sent + received + header * (segments_out + segments_in))


def delay_acks(connection: socket.socket) -> None:
    """Lets one TCP acknowledgement cover the next few segments. After a pause Linux would send one for each."""
    if sys.platform == "linux":
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)
