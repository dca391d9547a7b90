"""The gateway's real core and store on the simulator's clock and disk, with clients that a test drives step by
step.
"""

import tomllib
from pathlib import Path
from random import Random

from argon2 import PasswordHasher

from wakepost_gateway.config.reader import read_table
from wakepost_gateway.config.schema import Config
from wakepost_gateway.core import Core
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import (
    V5,
    Ack,
    Connect,
    Disconnect,
    Message,
    Publish,
    Subscribe,
    Subscription,
)
from wakepost_gateway.mqtt.properties import SESSION_EXPIRY, Properties
from wakepost_gateway.net.passwords import verify_password
from wakepost_gateway.store.accounts import Accounts, Device, User, digest
from wakepost_gateway.store.database import Database
from wakepost_gateway.store.journal import Batch
from wakepost_tools.sim.virtual import server
from wakepost_tools.sim.virtual.disk import Disk
from wakepost_tools.sim.virtual.scheduler import Scheduler

SITE = "acme/izmir"
EPOCH = 1_800_000_000.0  # The Unix time at which a test begins.
SECRET = b"open sesame"


def accounts_of(*devices, **users):
    """Accounts that all have the password `SECRET`. Give each user as a pair: filters to read, and filters to
    write.
    """
    hashed = PasswordHasher(time_cost=1, memory_cost=8, parallelism=1).hash(SECRET, salt=b"one salt")
    return Accounts(
        devices={name: Device(digest(SECRET)) for name in devices},
        users={name: User(hashed, tuple(read), tuple(write)) for name, (read, write) in users.items()},
    )


def publish_packet(topic, payload=b"x", qos=1, packet_id=1, retain=False, properties=(), **hop):
    """`hop` sets the packet's `alias`, `duplicate` or `expiry_s`."""
    message = Message(topic, payload, qos, retain, Properties(list(properties)).encode())
    packet = Publish(message, qos, retain, packet_id if qos else 0)
    for name, value in hop.items():
        setattr(packet, name, value)
    return packet


def will_of(topic, payload=b"gone", qos=1, retain=False, properties=(), **timing):
    return packets.Will(publish_packet(topic, payload, qos, 1, retain, properties).message, **timing)


class Machine(server.Machine):
    """The simulator's machine, with clocks that a test can read and set, and real password checks."""

    def __init__(self, scheduler=None):
        self.scheduler = scheduler or Scheduler(EPOCH)
        super().__init__(self.scheduler, Random(0))
        self.booted_at -= 100  # So that the monotonic clock differs from the gateway's own.
        self.password_checks = []  # `Rig.settle` runs them.

    @property
    def uptime(self):
        return self.monotonic()

    @property
    def unix(self):
        """The wall clock, whether or not it is trusted."""
        return self.scheduler.epoch + self.scheduler.now + self.clock_error_s

    @unix.setter
    def unix(self, value):
        self.clock_error_s += value - self.unix

    def check_password(self, hashed, password, done):
        self.password_checks.append(lambda: done(verify_password(hashed, password)))

    def pass_time(self, seconds):
        self.scheduler.run(self.scheduler.now + seconds)


class Rig:
    """One gateway. Unlike the simulator's, it commits at once, and time passes only when the test says so.

    Set `disk` to "ok", "stalled" (commits wait) or "full" (commits fail). `commits` lists the batches written.
    """

    def __init__(self, settings="", accounts=None, machine=None, database=None):
        self.config = read_table(tomllib.loads(f'site = "{SITE}"\n{settings}'), Config, "settings", Path())
        self.accounts = accounts or Accounts()
        self.machine = machine or Machine()
        self.disk = "ok"
        self.commits = []
        self._disk = Disk(None, database or Database())
        self.start()

    @property
    def database(self):
        return self._disk.database

    @property
    def next_turn_at(self):
        """The core's next deadline, in the scheduler's time."""
        return max(self.core.deadline + self.machine.booted_at, self.machine.scheduler.now)

    def start(self):
        self.core = Core(self.config, self.accounts, self.machine, self.database)
        self.broker, self.events = self.core.broker, self.core.services.events.recent
        self.problems = self.core.services.problems
        self.closing = []
        self.settle()

    def crash(self, down_s=0.0, reboot=False):
        """Restarts the core, which loses all that is not committed. Earlier clients can no longer be used."""
        self.machine.pass_time(down_s)
        self.machine.password_checks.clear()
        if reboot:
            self.machine.boot()
            self.machine.booted_at -= 10
        self.start()

    def cut_power(self, down_s=0.0):
        """Like `crash` with a reboot, and also loses every commit since the last sync."""
        self._disk.lose_power(self._disk.unsynced)
        self.crash(down_s, reboot=True)

    def commit(self, batch):
        """Writes a batch to the disk, without telling the core."""
        self._disk.write(batch)
        self.commits.append(batch)

    def replace_database(self, records):
        """The core reads these records in place of its own when it next starts."""
        self._disk = Disk(None, Database())
        self.commit(Batch(1, records, True))

    def set_accounts(self, accounts):
        self.accounts = accounts
        self.core.begin_turn()
        self.broker.set_accounts(accounts)
        self.settle()

    def logged(self, kind):
        return [event for event in self.events if event.kind == kind]

    def lost_messages(self):
        """How many messages the gateway says that damage has cost."""
        self.wait(1)
        problem = self.problems.get("lost-messages")
        return problem.count if problem else 0

    def settle(self):
        """Takes turns until nothing more happens without time passing."""
        core = self.core
        while True:
            core.begin_turn()
            while self.machine.password_checks:
                self.machine.password_checks.pop(0)()
            while self.closing:
                self.closing.pop().connection.lost()
            core.end_turn()
            batch = core.services.journal.sealed
            if batch and self.disk == "ok":
                self.commit(batch)
                core.committed(batch)
            elif batch and self.disk == "full":
                core.commit_failed(batch, "database or disk is full")
            elif not core.services.flush_queue.active and not self.closing:
                return

    def wait(self, seconds):
        """Lets time pass, with a turn at each of the core's deadlines."""
        scheduler = self.machine.scheduler
        end = scheduler.now + seconds
        while scheduler.now < end:
            scheduler.run(min(self.next_turn_at, end))
            self.settle()

    def open(self, version=V5, anonymous=True, address="127.0.0.1", certified_name="", listener=""):
        """Returns a client that has not yet sent CONNECT."""
        return Client(self, version, anonymous, address, certified_name, listener)

    def connect(self, client_id, version=V5, expiry_s=0, properties=(), anonymous=True, **fields):
        """Returns a client that has sent CONNECT. With a session expiry it resumes its session, unless
        `clean_start` is given.
        """
        client = self.open(version, anonymous)
        items = [*properties, *([(SESSION_EXPIRY, expiry_s)] if expiry_s else [])]
        client.send(
            Connect(client_id, **{"clean_start": not expiry_s, **fields}, properties=Properties(items))
        )
        client.connack = client.inbox.pop(0) if client.inbox else None
        return client

    def log_in(self, name, client_id=None, password=SECRET, **options):
        """Connects to a listener that needs credentials."""
        return self.connect(client_id or name, anonymous=False, username=name, password=password, **options)

    def subscriber(self, topic_filter, qos=2, client_id=None, **options):
        client = self.connect(client_id or f"subscriber {self.machine.random.getrandbits(32)}", **options)
        assert client.subscribe(topic_filter, qos) < 0x80
        return client

    def publish(self, *arguments, **options):
        """Connects a new client, publishes, and disconnects."""
        client = self.connect("one-off publisher")
        ack = client.publish(*arguments, **options)
        client.disconnect()
        return ack


class Client:
    """An MQTT client that sends nothing by itself, not even acknowledgements. Packets from the broker collect in
    `inbox`.
    """

    def __init__(self, rig, version, anonymous, address, certified_name, listener):
        self.rig, self.version = rig, version
        self.inbox = []
        self.connack = None
        self.closed = False
        self.packet_id = 0
        self._decoder = Decoder(version)
        rig.core.begin_turn()
        self.connection = rig.broker.new_connection(
            self, address, anonymous, certified_name, listener=listener
        )

    @property
    def close_reason(self):
        """The reason code that the broker closed the connection with, in DISCONNECT or CONNACK."""
        last = self.inbox[-1] if self.inbox else self.connack
        reason = last is not None and last.kind in (packets.CONNACK, packets.DISCONNECT) and last.reason
        return reason if self.closed and reason else None

    def write(self, data):
        self._decoder.feed(data)
        self.inbox += iter(self._decoder.next, None)

    def close(self):
        if not self.closed:
            self.closed = True
            self.rig.closing.append(self)

    def send(self, *parts):
        """Sends packets or raw bytes, in one write."""
        self.rig.core.begin_turn()
        self.connection.receive(
            b"".join(p if isinstance(p, bytes) else encode(p, self.version) for p in parts)
        )
        self.rig.settle()

    def drop(self):
        """The socket closes, with no DISCONNECT."""
        self.close()
        self.rig.settle()

    def disconnect(self, reason=0, expiry_s=None):
        self.send(Disconnect(reason, Properties([] if expiry_s is None else [(SESSION_EXPIRY, expiry_s)])))

    def stop_reading(self):
        self.connection.channel.pause()

    def resume_reading(self):
        self.connection.channel.resume()
        self.rig.settle()

    def take(self, kind=None):
        """Removes from the inbox, and returns, all packets or those of one kind."""
        taken = [packet for packet in self.inbox if kind in (None, packet.kind)]
        self.inbox = [packet for packet in self.inbox if kind not in (None, packet.kind)]
        return taken

    def next_id(self):
        self.packet_id = self.packet_id % 65_535 + 1
        return self.packet_id

    def subscribe(self, topic_filter, qos=1, **options):
        """Returns the reason code."""
        self.send(Subscribe(self.next_id(), [Subscription(topic_filter, qos, **options)]))
        return self.take(packets.SUBACK)[0].reasons[0]

    def publish(self, topic, payload=b"x", qos=1, retain=False, properties=(), expiry_s=packets.NO_EXPIRY):
        """Completes the QoS exchange, and returns the PUBACK or PUBREC if one came."""
        packet = publish_packet(topic, payload, qos, self.next_id(), retain, properties, expiry_s=expiry_s)
        self.send(packet)
        acks = self.take(packets.PUBREC if qos == 2 else packets.PUBACK)
        if qos == 2 and acks and acks[0].reason < 0x80:
            self.send(Ack(packets.PUBREL, packet.packet_id))
            self.take(packets.PUBCOMP)
        return acks[0] if acks else None

    def flood(self, topic, payloads, qos=1, **options):
        """Publishes at QoS 0 or 1, in one write, and returns the reason codes."""
        self.send(*[publish_packet(topic, each, qos, self.next_id(), **options) for each in payloads])
        return [ack.reason for ack in self.take(packets.PUBACK)]

    def receive(self):
        """Acknowledges messages until no more come, and returns their PUBLISH packets."""
        received = []
        while any(packet.kind in (packets.PUBLISH, packets.PUBREL) for packet in self.inbox):
            fresh = self.take(packets.PUBLISH)
            received += fresh
            self.send(
                *[Ack(packets.PUBCOMP, each.packet_id) for each in self.take(packets.PUBREL)],
                *[Ack(packets.PUBLISH + each.qos, each.packet_id) for each in fresh if each.qos],
            )
        return received

    def payloads(self):
        return [packet.message.payload for packet in self.receive()]
