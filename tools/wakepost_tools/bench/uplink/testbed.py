"""The uplink benchmark's set-up: device client, edge broker with its bridge, relay, cloud Mosquitto, consumer.

The bridge connects with TLS, and the relay counts its bytes as a carrier would.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

from wakepost_tools.bench import servers
from wakepost_tools.bench.client import Client
from wakepost_tools.bench.servers import Server
from wakepost_tools.bench.timing import wait_for
from wakepost_tools.provision.certificates import Authority
from wakepost_tools.relay import Relay


@dataclass(frozen=True)
class Setup:
    """Which bridge is measured, and with which settings."""

    mosquitto: bool = False  # Mosquitto's bridge, in place of the gateway's.
    aliases: int = 500  # The cloud's Topic Alias Maximum.
    pack_messages: int | None = None  # The gateway's pack size, or None for no packs.
    bridge: str = ""  # More lines for the gateway's `[bridge]` table.


@dataclass
class Testbed:
    relay: Relay
    device: Client
    consumer: Client
    edge: Server
    unpack: Server | None


def issue_certificates(scratch: Path) -> None:
    """Writes the cloud's certificate and its authority, which all testbeds in `scratch` share."""
    authority = Authority(scratch / "certs")
    authority.create("benchmark")
    authority.issue(scratch / "cloud.pem", scratch / "cloud.key", ["127.0.0.1"])


@contextmanager
def running_testbed(scratch: Path, site: str, setup: Setup) -> Iterator[Testbed]:
    """Starts the whole testbed. The relay is closed at first, so readings collect at the edge."""
    cloud_port, tls_port, port = servers.free_port(), servers.free_port(), servers.free_port()
    relay = Relay(tls_port)
    with ExitStack() as stack:
        stack.enter_context(running_cloud(scratch, cloud_port, tls_port, setup.aliases))
        unpack = None
        if setup.pack_messages:
            unpack = stack.enter_context(running_unpack(scratch, site, cloud_port))
        edge = stack.enter_context(edge_starter(scratch, site, setup, port, relay.port)())
        stack.callback(relay.close)
        testbed = Testbed(relay, Client(port), Client(cloud_port), edge, unpack)
        stack.callback(testbed.device.close)
        stack.callback(testbed.consumer.close)
        testbed.consumer.subscribe(f"{site}/+/+")
        yield testbed


def edge_starter(
    scratch: Path, site: str, setup: Setup, port: int, uplink_port: int
) -> Callable[[], AbstractContextManager[Server]]:
    """Returns a function that starts the edge broker, each time on the same folder.

    Either bridge has a persistent session, a will and the same subscriptions.
    """
    folder = Path(mkdtemp(dir=scratch))
    if setup.mosquitto:
        settings = _mosquitto_settings(port) + mosquitto_bridge(site, uplink_port)
        return partial(servers.mosquitto, folder, port, settings)
    settings = (
        f'site = "{site}"\n[[listeners]]\nurl = "mqtt://127.0.0.1:{port}"\nanonymous = true\n'
        f'[bridge]\nurls = ["mqtts://127.0.0.1:{uplink_port}"]\nca = "../certs/ca.pem"\n{setup.bridge}\n'
    )
    if setup.pack_messages:
        settings += f"pack_messages = {setup.pack_messages}\n[types.telemetry]\npack = true\n"
    return partial(servers.gateway, folder, port, settings)


def running_cloud(scratch: Path, port: int, tls_port: int, aliases: int) -> AbstractContextManager[Server]:
    """The cloud's Mosquitto. Bridges connect to `tls_port`, and consumers to `port`."""
    settings = (
        f"{_mosquitto_settings(port)}listener {tls_port} 127.0.0.1\nmax_topic_alias {aliases}\n"
        "certfile ../cloud.pem\nkeyfile ../cloud.key\n"
        "set_tcp_nodelay false\n"  # The default. Otherwise each acknowledgement is a segment of its own.
    )
    return servers.mosquitto(Path(mkdtemp(dir=scratch)), port, settings)


def mosquitto_bridge(site: str, uplink_port: int) -> str:
    """Mosquitto's settings for persistence, and for a TLS bridge that carries what the gateway's does."""
    rules = ["alarm out 2", "state out 1", "status out 1", "telemetry out 1", "config in 1", "command in 2"]
    return (
        f"persistence true\npersistence_location ./\nconnection cloud\naddress 127.0.0.1:{uplink_port}\n"
        f"bridge_protocol_version mqttv50\ncleansession false\nrestart_timeout 1\nremote_clientid bridge\n"
        f"notification_topic {site}/status\nbridge_cafile ../certs/ca.pem\n"
    ) + "".join(f"topic {site}/+/{rule}\n" for rule in rules)


def _mosquitto_settings(port: int) -> str:
    return f"max_queued_messages 0\nlistener {port} 127.0.0.1\nallow_anonymous true\n"


@contextmanager
def running_unpack(scratch: Path, site: str, port: int) -> Iterator[Server]:
    folder = Path(mkdtemp(dir=scratch))
    options = ["--url", f"mqtt://127.0.0.1:{port}", "--site", site, "--state", "."]
    with servers.running([*servers.WAKEPOST, "unpack", *options], folder, port) as server:
        wait_for(lambda: "unpacking" in (folder / f"{port}.log").read_text())
        yield server
