"""Random rules, logins, subscriptions and messages give the same results on Mosquitto and on its import."""

import socket
from contextlib import ExitStack
from random import Random

import pytest

from host_tests.support.gateway.rig import publish_packet, will_of
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import V5, V31, V311, Ack, Connect, Packet, Subscribe, Subscription

USERS = ["ann", "bo b", "çay", "a+b"]
CLIENT_IDS = ["ann", "lamp", "x y", "%u", "we+ird", "h#sh", "c1", "c2", "c3", "c4", "c5", "c6"]
LEVELS = ["a", "a", "b", "ann", "bo b", "lamp", "x y", "%c", ""]
BRIDGE_STATE = "$SYS/broker/connection/lamp/state"


class Client:
    """A blocking client. `ask` returns only once the broker has handled all that it was sent."""

    def __init__(self, link, version):
        self.link, self.version = link, version
        self.decoder = Decoder(version)
        self.received = set()  # Mosquitto sends a copy for each overlapping subscription.

    def ask(self, packet, kind):
        self.link.sendall(encode(packet, self.version))
        while True:
            for answer in iter(self.decoder.next, None):
                if answer.kind == kind:
                    return answer
                if answer.kind == packets.PUBLISH:
                    self.received.add((answer.topic, answer.message.payload, answer.retain))
                    if answer.qos:
                        self.link.sendall(encode(Ack(packets.PUBACK, answer.packet_id), self.version))
            self.decoder.feed(data := self.link.recv(65_536))
            assert data, "the broker closed the connection"

    def drain(self):
        count = None
        while count != len(self.received):
            count = len(self.received)
            for _ in range(2):
                self.ask(Packet(packets.PINGREQ), packets.PINGRESP)


def random_topic(random, wildcards=()):
    levels = [random.choice([*LEVELS, *wildcards]) for _ in range(random.choice([1, 2, 2, 3]))]
    if wildcards and random.random() < 0.6:
        levels[-1] = "#"
    return "/".join(levels) or "a"


def random_acl(random):
    def rules(key, wildcards):
        for _ in range(random.randint(0, 5)):
            access = random.choice(["read", "write", "readwrite", "readwrite", "deny"])
            topic = random.choice([random_topic(random, wildcards)] * 12 + ["$SYS/broker/connection/#"])
            yield (
                f"{key} {topic}" if " " not in topic and random.random() < 0.2 else f"{key} {access} {topic}"
            )

    lines = list(rules("topic", ["+"] * 8))
    for name in random.choices(USERS, k=5):
        lines += [f"user {name}", *rules("topic", ["+"] * 8)]
        if random.random() < 0.3:
            lines += rules("pattern", ["+", "%c", "%u"] * 4)
    return "\n".join(lines) + "\n"


def play(port, seed):
    """Returns all that the clients saw: whether they got in, whether each message was refused, and what came."""
    random, seen, clients = Random(seed), {}, {}
    with ExitStack() as stack:
        for client_id in CLIENT_IDS:
            name = random.choice([*USERS, *USERS, "stranger", None, None])
            password = None if name is None else random.choice([name] * 9 + ["wrong"]).encode()
            will = will_of(random_topic(random)) if random.random() < 0.3 else None
            link = stack.enter_context(socket.create_connection(("127.0.0.1", port), 20))
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client = Client(link, random.choice([V5, V5, V311, V31]))
            connack = client.ask(Connect(client_id, True, 60, None, will, name, password), packets.CONNACK)
            seen["connect", client_id, name, will and will.message.topic] = connack.reason == 0
            if connack.reason == 0:
                clients[client_id] = client
        for step in range(1, 400 * bool(clients)):
            client_id, client = random.choice(list(clients.items()))
            if random.random() < 0.1:
                topic_filter = random.choice(["#", BRIDGE_STATE, *[random_topic(random, ["+"] * 8)] * 2])
                share = f"$share/{step}/" if random.random() < 0.2 and topic_filter[0] != "$" else ""
                suback = client.ask(Subscribe(step, [Subscription(share + topic_filter, 1)]), packets.SUBACK)
                seen["subscribe", step, client_id, share + topic_filter] = suback.reasons
                client.drain()
            else:
                topic = BRIDGE_STATE if random.random() < 0.05 else random_topic(random)
                publish = publish_packet(topic, b"%d" % step, 1, step, random.random() < 0.2)
                seen["publish", step, client_id, topic] = client.ask(publish, packets.PUBACK).reason >= 0x80
        for client_id, client in clients.items():
            client.drain()
            seen["received", client_id] = client.received
    return seen


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.soak) for n in range(2, 100))])
def test_the_imported_gateway_delivers_what_mosquitto_does(migration, seed):
    random = Random(seed)
    has_passwords, has_acl = seed % 4 != 1, seed % 10 != 9
    settings = [
        f"per_listener_settings {random.choice(['true', 'false'])}\nset_tcp_nodelay true\nLISTEN",
        f"allow_anonymous {random.choice(['true', 'false']) if has_passwords else 'true'}",
        "password_file passwords" * has_passwords,
        "acl_file acl" * has_acl,
    ]
    migration.write("\n".join(settings), acl=random_acl(random))
    for name in USERS:
        migration.add_password(name, name, "-H", random.choice(["sha512", "sha512-pbkdf2"]))
    migration.start_mosquitto()
    expected = play(migration.port, seed)
    assert any(value for key, value in expected.items() if key[0] == "received") or seed > 1
    migration.run_import()
    migration.start_gateway()
    assert play(migration.port, seed) == expected
