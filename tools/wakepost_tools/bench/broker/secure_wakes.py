"""Measures whole wakes over TLS 1.2, with a pre-shared key and with a certificate, on the gateway that `init` sets up.

Each wake is a board's: a handshake, CONNECT with a login and a will, one reading in the same write, and DISCONNECT.
The load never blocks and verifies no certificate, so that it costs less than the broker. Each result says how busy
the broker was, which shows whether that held.
"""

import select
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import cycle, islice, takewhile
from pathlib import Path

from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import Connect, Disconnect, Message, Packet, Publish, Will
from wakepost_gateway.mqtt.properties import SESSION_EXPIRY, Properties
from wakepost_gateway.net.tls.openssl import PSK_CIPHER, ClientConnection, ClientContext, TlsError
from wakepost_gateway.store.accounts import Device, digest, pre_shared_key
from wakepost_gateway.store.folder import DataFolder
from wakepost_tools.bench import servers
from wakepost_tools.bench.broker.brokers import write_mosquitto_passwords
from wakepost_tools.bench.broker.connection import TIMEOUT_S
from wakepost_tools.bench.broker.load import SECRET
from wakepost_tools.bench.broker.workloads import SITE, device_name, topic_of
from wakepost_tools.bench.servers import Server, scratch_in
from wakepost_tools.provision.initial import CloudOptions, initialise

DEVICES = 500
AT_ONCE = 50
CIPHERS = {"PSK": PSK_CIPHER, "certificate": b"ECDHE-ECDSA-AES128-GCM-SHA256"}

_NAMES = [device_name(number) for number in range(DEVICES)]
_KEY = pre_shared_key(digest(SECRET))
_NO_CLOUD = CloudOptions([], None, None, {})
_READING = b'{"seq":31536000000,"time":1798872617,"humidity":55.0,"temperature":21.5}'
_DISCONNECT_WITH_WILL = encode(Disconnect(0x04))


@dataclass(frozen=True)
class Figures:
    wakes_per_s: float
    cpu_us: float  # The broker's, for each wake.
    load_cpu_us: float


def wakepost(folder: Path, handshake: str) -> AbstractContextManager[Server]:
    """One listener serves both kinds of handshake."""
    port = servers.free_port()
    return servers.gateway(folder, port, set_up_gateway(folder, port, _NAMES))


def mosquitto(folder: Path, handshake: str) -> AbstractContextManager[Server]:
    port = servers.free_port()
    return servers.mosquitto(folder, port, set_up_mosquitto(folder, port, _NAMES, handshake))


def set_up_gateway(
    folder: Path, port: int, names: list[str], cloud: CloudOptions = _NO_CLOUD, web_port: int = 0
) -> str:
    """Runs `init`, adds the devices, and returns the settings. Only their addresses differ from what `init` writes."""
    path = folder / "wakepost.toml"
    with DataFolder(initialise(path, SITE, [], cloud).data_dir).edit_accounts() as accounts:
        accounts.devices = dict.fromkeys(names, Device(digest(SECRET)))
    return servers.with_ports(path.read_text(), port, web_port=web_port)


def set_up_mosquitto(folder: Path, port: int, names: list[str], handshake: str) -> str:
    """Gives Mosquitto the gateway's logins, and its certificate or keys. Returns the settings."""
    settings = write_mosquitto_passwords(folder, names) + f"listener {port} 127.0.0.1\n"
    if handshake == "PSK":
        (folder / "keys").write_text("".join(f"{name}:{_KEY.hex()}\n" for name in names))
        return settings + "psk_hint bench\npsk_file keys\n"
    initialise(folder / "wakepost.toml", SITE, [], _NO_CLOUD)
    return settings + "certfile certs/server.pem\nkeyfile certs/server.key\n"


BROKERS: dict[str, Callable[[Path, str], AbstractContextManager[Server]]] = {
    "Wakepost": wakepost,
    "Mosquitto": mosquitto,
}


def compare(seconds: float, rounds: int, scratch: Path) -> dict[tuple[str, str], Figures]:
    """The median run of each broker with each kind of handshake. They take turns."""
    runs: dict[tuple[str, str], list[Figures]] = {}
    for _ in range(rounds):
        for handshake in CIPHERS:
            for name, start in BROKERS.items():
                with scratch_in(scratch) as folder, start(folder, handshake) as broker:
                    runs.setdefault((name, handshake), []).append(_measure(broker, handshake, seconds))
    return {
        key: sorted(each, key=lambda run: run.wakes_per_s)[(rounds - 1) // 2] for key, each in runs.items()
    }


class Wake:
    """One device's connection, from its ClientHello to its DISCONNECT."""

    def __init__(self, port: int, context: ClientContext, name: str, request: bytes) -> None:
        self.socket = socket.SocketType()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.connect(("127.0.0.1", port))
        self._tls = ClientConnection(context, name, _KEY)
        self._request = request  # Emptied once it is sent.
        self._response = b""
        self._tls.handshake()
        self.socket.sendall(self._tls.take_output())

    def on_readable(self) -> bool:
        """Returns whether the wake is complete."""
        tls, complete = self._tls, False
        if not (data := self.socket.recv(4096)):
            raise UserError("The broker closed a device's connection.")
        tls.feed(data)
        if not self._request:
            self._response += tls.read()
            if complete := _is_acknowledged(self._response):
                tls.write(_DISCONNECT_WITH_WILL)
        elif tls.handshake():
            tls.write(self._request)
            self._request = b""
        if output := tls.take_output():
            self.socket.sendall(output)
        return complete


def _is_acknowledged(response: bytes) -> bool:
    """Whether the reading's PUBACK has come. The packets are short, so each has its length in one byte."""
    while len(response) > 1:
        kind, body, response = response[0] >> 4, response[2 : 2 + response[1]], response[2 + response[1] :]
        reason = body[1:2] if kind == packets.CONNACK else body[2:3]
        if reason >= b"\x80":
            raise UserError(f"The broker refused a device's wake, with reason code 0x{reason[0]:02X}.")
        if kind == packets.PUBACK:
            return True
    return False


def wake_request(number: int, reading: bytes, ahead: Iterable[Packet] = ()) -> tuple[str, bytes]:
    """A device's name, and what it sends after the handshake: CONNECT, any packets `ahead`, and the reading."""
    name = device_name(number)
    will = Will(Message(f"{SITE}/{name}/status", b'{"online":false}', 1, True), 2710)
    connect = Connect(name, False, 60, Properties([(SESSION_EXPIRY, 604_800)]), will, name, SECRET)
    publish = Publish(Message(topic_of(number), reading), 1, False, 1)
    return name, b"".join(map(encode, [connect, *ahead, publish]))


def run_wakes(
    port: int, handshake: str, requests: Iterable[tuple[str, bytes]], at_once: int = AT_ONCE
) -> int:
    """Makes a wake for each request, and returns their number once all are complete."""
    context, waiting = ClientContext(CIPHERS[handshake]), iter(requests)
    wakes: dict[int, Wake] = {}
    begun = 0
    try:
        with select.epoll() as poll:
            while True:
                for request in islice(waiting, at_once - len(wakes)):
                    wake = Wake(port, context, *request)
                    wakes[wake.socket.fileno()] = wake
                    poll.register(wake.socket, select.EPOLLIN)
                    begun += 1
                if not wakes:
                    return begun
                if not (ready := poll.poll(TIMEOUT_S)):
                    raise UserError("The broker did not complete the wakes in time.")
                for descriptor, _ in ready:
                    if wakes[descriptor].on_readable():
                        wakes.pop(descriptor).socket.close()
    except (TlsError, OSError) as error:
        raise UserError(f"A wake with a {handshake} handshake failed: {error}.") from None


def _measure(broker: Server, handshake: str, seconds: float) -> Figures:
    requests = [wake_request(number, _READING) for number in range(DEVICES)]
    run_wakes(broker.port, handshake, requests)  # A first wake creates a session, and is not routine.
    began_at, cpu_s, load_cpu_s = time.monotonic(), broker.cpu_s(), time.process_time()
    in_time = takewhile(lambda _: time.monotonic() < began_at + seconds, cycle(requests))
    count = run_wakes(broker.port, handshake, in_time)
    return Figures(
        count / (time.monotonic() - began_at),
        (broker.cpu_s() - cpu_s) * 1e6 / count,
        (time.process_time() - load_cpu_s) * 1e6 / count,
    )
