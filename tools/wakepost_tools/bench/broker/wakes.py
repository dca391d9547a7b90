"""Devices that take turns to connect, publish once and disconnect.

The kernel's part of a wake costs the load as much as it costs the broker, so this adds as little as it can.
"""

import select
import socket
from collections.abc import Callable, Iterable
from itertools import cycle

from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.encoder import encode

_DISCONNECT = encode(packets.Disconnect())


class WakingDevices:
    """Each device answers one short packet at a time, which a read on loopback always returns whole."""

    def __init__(
        self,
        port: int,
        poll: select.epoll,
        devices: Iterable[tuple[bytes, bytes]],
        stamp: Callable[[bytes], bytes],
    ) -> None:
        """`devices` gives the CONNECT and the PUBLISH of each. `stamp` puts the time in a PUBLISH."""
        self._address = "127.0.0.1", port
        self._poll = poll
        self._devices = cycle(list(devices))
        self._stamp = stamp
        self._awake: dict[int, tuple[socket.SocketType, bytes]] = {}  # By descriptor.
        self.running = True  # Whether each wake is followed by the next.
        self.begun = self.acknowledged = 0

    def wake(self) -> None:
        connect, publish = next(self._devices)
        device = socket.SocketType()
        self._awake[device.fileno()] = device, publish
        device.connect(self._address)
        device.send(connect)
        self._poll.register(device, select.EPOLLIN)
        self.begun += 1

    def on_readable(self, descriptor: int) -> None:
        device, publish = self._awake[descriptor]
        packet = device.recv(256)
        if not packet:  # The broker closes first, so that the load does not run out of ports.
            self._awake.pop(descriptor)[0].close()
            if self.running:
                self.wake()
        elif packet[0] == packets.CONNACK << 4 and not packet[3]:
            device.send(self._stamp(publish))
        elif packet[0] == packets.PUBACK << 4 and packet[4:5] < b"\x80":
            self.acknowledged += 1
            device.send(_DISCONNECT)
        else:
            raise UserError(f"The broker refused a device's wake: {packet!r}")

    def close(self) -> None:
        for device, _ in self._awake.values():
            device.close()
