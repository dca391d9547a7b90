"""The real process, with the budget of a 256 MB machine, stays under 256 MB. Run with `-s` to see each peak."""

import asyncio
import json
import re
import resource
import ssl
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from host_tests.support.gateway.raw_client import RawClient, connect_packet
from host_tests.support.gateway.rig import SITE, publish_packet, will_of
from host_tests.support.programs.processes import WAKEPOST, gateway_server, wakepost
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import V5, Ack, Disconnect, Packet, Subscribe, Subscription
from wakepost_gateway.web import unix_socket
from wakepost_tools.bench.servers import free_port

pytestmark = pytest.mark.soak

MACHINE_MB = 256
LIMITS = f'[limits]\nmemory = "{MACHINE_MB // 2} MB"\n'


@pytest.fixture
def gateway(tmp_path):
    server = gateway_server(tmp_path, LIMITS).start()
    yield server
    server.kill()


@pytest.fixture
def connect(gateway):
    with ExitStack() as stack:

        def connect(name, topic_filter=None, expiry_s=0, qos=1):
            client = stack.enter_context(RawClient(gateway.port))
            assert client.ask(connect_packet(name, expiry_s)).reason == 0
            if topic_filter:
                assert client.ask(Subscribe(1, [Subscription(topic_filter, qos)])).reasons == [qos]
            return client

        yield connect


def check_peak(gateway, label):
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    peak_mb = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
    print(f"\n{label}: {peak_mb:.0f} MB")
    assert peak_mb < MACHINE_MB


def check_restart(gateway):
    gateway.kill()
    check_peak(gateway.start(), "  after kill -9 and a start")


def publish_all(client, topic, payloads, window=500, **options):
    for start in range(0, len(payloads), window):
        part = payloads[start : start + window]
        client.send(
            *[publish_packet(topic, each, 1, number, **options) for number, each in enumerate(part, 1)]
        )
        assert all(client.receive().reason < 0x80 for _ in part)


def drain(client, count):
    payloads = []
    while len(payloads) < count:
        packet = client.receive()
        payloads.append(packet.message.payload)
        client.send(Ack(packets.PUBACK, packet.packet_id))
    return payloads


def test_150_stored_sessions_that_drop_without_acknowledging(gateway, connect):
    clients = [connect(f"{number}", "t", 3600) for number in range(150)]
    payloads = [b"%0100d" % number for number in range(10_000)]
    publish_all(connect("publisher"), "t", payloads)
    for client in clients:
        client.socket.close()
    assert connect("later").ask(Packet(packets.PINGREQ))
    check_peak(gateway, "150 stored sessions")
    check_restart(gateway)
    assert drain(connect("149", expiry_s=3600), len(payloads)) == payloads


@pytest.mark.parametrize(("qos", "size"), [(1, 4000), (1, 1_000_000), (0, 4000)])
def test_17_stalled_subscribers(gateway, connect, qos, size):
    stalled = [connect(f"{number}", f"{number}", qos=qos) for number in range(17)]
    publisher, payloads = connect("publisher"), [b"%0*d" % (size, n) for n in range(28_000_000 // size)]
    for number in range(17):
        publish_all(publisher, f"{number}", payloads)
    check_peak(gateway, f"17 stalled subscribers, QoS {qos}, {size:,} bytes")
    if qos:
        assert drain(stalled[-1], len(payloads)) == payloads
    check_restart(gateway)


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("devices", "readings", "fields"), [(10_000, 30, 4), (2000, 5, 250), (2, 100_000, 4)]
)
def test_a_flood_of_readings_for_the_history_and_then_their_export(
    gateway, connect, devices, readings, fields
):
    sender, now = connect("sender"), int(time.time())
    for device in range(devices):
        payloads = [
            json.dumps(
                {"seq": 2**33 + number, "time": now - 600 * (readings - number) // max(1, readings // 5000)}
                | {f"field_{field}": (device + number) * field % 9973 / 100 for field in range(fields)}
            ).encode()
            for number in range(readings)
        ]
        publish_all(sender, f"{SITE}/sensor-{device}/telemetry", payloads)
    check_peak(gateway, f"{devices:,} devices with {readings:,} readings of {fields} fields")
    assert wakepost("export", "-c", gateway.config).stdout.count("\n") == 1 + devices * readings
    check_peak(gateway, "  and their export")
    check_restart(gateway)


def test_listing_60_retained_megabytes_stays_within_the_memory(gateway, connect):
    client = connect("publisher")
    for number in range(60):
        publish_all(client, f"large/{number:02}", [bytes(range(250)) * 4000], retain=True)
    wakepost("status", "-c", gateway.config)  # The first request loads the web server.
    with ExitStack() as stack, (gateway.folder / "listing").open("w") as output:
        for _ in range(20):  # These never read their answers.
            stalled = stack.enter_context(unix_socket.connect(gateway.folder / "data"))
            stalled.sendall(b"GET /api/retained?payload_bytes=1000000 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        command = subprocess.Popen(
            [*WAKEPOST, "retained", "list", "--json", "-c", gateway.config], stdout=output
        )
        longest_s = 0
        while command.poll() is None:
            started = time.monotonic()
            client.ask(Packet(packets.PINGREQ))
            longest_s = max(longest_s, time.monotonic() - started)
            time.sleep(0.01)
    listed = json.loads((gateway.folder / "listing").read_text())
    assert [len(each["payload"]) for each in listed] == [2_000_000] * 60
    check_peak(gateway, f"retained list --json (the longest wait for a ping was {longest_s:.2f} s)")
    check_restart(gateway)


def test_200_clients_that_send_2_mb_at_once(gateway, connect):
    connect("away", "t", 3600).send(Disconnect())
    data = encode(publish_packet("t", bytes(1_990_000)))

    async def send(client):
        client.socket.setblocking(False)
        await asyncio.get_running_loop().sock_sendall(client.socket, data)
        client.socket.settimeout(20)

    async def send_all():
        await asyncio.gather(*map(send, clients))

    clients = [connect(f"{number}") for number in range(200)]
    asyncio.run(send_all())
    assert [client.receive().reason for client in clients] == [0] * 200
    check_peak(gateway, "200 packets of 2 MB")
    check_restart(gateway)


async def wake(port, tls, name):
    """Connects, reports and leaves as a device does, and tries again until all is acknowledged."""
    topic = f"{SITE}/{name}"
    report = [
        connect_packet(name, 3600, will=will_of(f"{topic}/status", b'{"online":false}', retain=True)),
        Subscribe(1, [Subscription(f"{topic}/command", 1), Subscription(f"{topic}/config", 1)]),
        publish_packet(f"{topic}/status", b'{"online":true}', 1, 2),
        publish_packet(f"{topic}/state", b'{"firmware":"%0250d"}' % 0, 1, 3),
        publish_packet(f"{topic}/telemetry", b'{"seq":1,"temperature":21.5,"humidity":40}', 1, 4),
    ]
    while True:
        try:
            reader, writer = await asyncio.open_connection(
                "127.0.0.1", port, ssl=tls, ssl_handshake_timeout=90
            )
            writer.write(b"".join(map(encode, report)))
            decoder, answers = Decoder(V5), []
            while len(answers) < len(report) and (data := await reader.read(4096)):
                decoder.feed(data)
                answers += iter(decoder.next, None)
            writer.write(encode(Disconnect()))
            writer.close()
            if len(answers) == len(report):
                return max(each.reason for each in answers[2:])
        except OSError:
            pass
        await asyncio.sleep(1)


def test_10_000_devices_that_connect_over_tls_at_once(tmp_path, monkeypatch):
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 20_000), hard_limit))
    monkeypatch.setattr(asyncio.sslproto.SSLProtocol, "max_size", 4096)  # Or the clients would take 2.6 GB.
    assert wakepost("init", "--site", SITE, cwd=tmp_path).returncode == 0
    key = next(tmp_path.rglob("server.key"))
    cert, port = next(tmp_path.rglob("server.pem")), free_port()
    listener = f'url = "mqtts://127.0.0.1:{port}"\nanonymous = true\ncert = "{cert}"\nkey = "{key}"'
    gateway = gateway_server(tmp_path, f"[[listeners]]\n{listener}\n{LIMITS}").start()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.load_verify_locations(next(tmp_path.rglob("ca.pem")))

    async def wake_all():
        return await asyncio.gather(*[wake(port, tls, f"sensor-{number}") for number in range(10_000)])

    try:
        assert max(asyncio.run(wake_all())) < 0x80
        status = json.loads(wakepost("status", "--json", "-c", gateway.config).stdout)
        assert len(status["devices"]) == 10_000
        check_peak(
            gateway,
            "10,000 devices over TLS, then status --json",
        )
        check_restart(gateway)
    finally:
        gateway.kill()
