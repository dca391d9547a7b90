"""Scripts as people write them for umqtt.simple. With only the import changed, they print the same."""

from pathlib import Path

import pytest

from host_tests.support.board.micropython import micropython
from host_tests.support.programs.paho import Paho
from wakepost_tools.bench.device.umqtt import fetch_umqtt

PRELUDE = """
import time
from {module} import MQTTClient

ROOT = "{module}/{name}/"

def make(name="script", **options):
    client = MQTTClient(ROOT + name, "127.0.0.1", {port}, **options)
    client.set_callback(lambda topic, message: print(topic[len(ROOT):], len(message), message[:20]))
    return client

def connected(name="script", clean=True, **options):
    client = make(name, **options)
    client.connect(clean)
    return client
"""

SCRIPTS = {
    "large payloads both ways": """
client = connected()
client.subscribe(ROOT + "big", 1)
other = connected("other")
for size in (0, 127, 5000, 100000, 3):
    other.publish(ROOT + "big", b"x" * size, qos=1)
    client.wait_msg()
""",
    "bytes, buffers and text that is not ASCII": """
client = connected(user="", password="")
topic = (ROOT + "baño").encode()
client.subscribe(topic)
for payload in ("21°".encode(), bytearray(b"\\0\\xff"), memoryview(b"abc")[1:], "plain"):
    client.publish(topic, payload)
    client.wait_msg()
""",
    "a retained message waits for wait_msg": """
client = connected()
client.publish(ROOT + "kept", "1", 1, 1)
client.subscribe(ROOT + "kept")
time.sleep(0.1)
client.publish(ROOT + "status", "online")
client.ping()
print("waiting")
client.wait_msg()
""",
    "check_msg in a loop, and a callback that answers": """
def answer(topic, message):
    received.append(message)
    if len(received) < 30:
        client.publish(topic, str(len(received)))
received = []
client = connected(keepalive=60)
client.set_callback(answer)
client.subscribe(ROOT + "echo", 1)
client.publish(ROOT + "echo", "0")
while len(received) < 30:
    client.check_msg()
    time.sleep(0.001)
print(received)
""",
    "a lasting session": """
client = connected(clean=False)
client.subscribe(ROOT + "mail", 1)
client.disconnect()
other = connected("other")
for count in range(5):
    other.publish(ROOT + "mail", str(count), qos=1)
print(bool(client.connect(clean_session=False)))
for _ in range(5):
    client.wait_msg()
""",
    "reconnecting on OSError after a takeover": """
client = connected()
rival = connected()
try:
    client.wait_msg()
except OSError:
    client.connect()
client.subscribe(ROOT + "back")
client.publish(ROOT + "back", client.client_id[len(ROOT):])
client.wait_msg()
""",
    "a will": """
client = connected()
client.subscribe(ROOT + "will", 1)
dying = make("dying")
dying.set_last_will(ROOT + "will", "gone", qos=1)
dying.connect()
dying.sock.close()
client.wait_msg()
""",
    "the socket's timeout, and closing it": """
print(make().sock)
client = connected()
client.subscribe(ROOT + "quiet")
client.sock.settimeout(0.05)
for action in (client.wait_msg, client.sock.close, client.ping, client.check_msg, client.connect, client.ping):
    try:
        action()
        print("done")
    except OSError:
        print("failed")
client.sock.setblocking(False)
print(bool(client.wait_msg()))
""",
    "select on the socket": """
import select
client = connected()
client.subscribe(ROOT + "ready")
poller = select.poll()
poller.register(client.sock, select.POLLIN)
print(poller.poll(10))
for count in range(3):
    client.publish(ROOT + "ready", str(count))
time.sleep(0.1)
for _ in range(3):
    print(poller.poll(5000)[0][0] is client.sock)
    client.check_msg()
""",
    "attributes, and waiting for the answer to a ping": """
client, dying = connected(), make("dying")
client.cb = lambda topic, message: print(message, client.pid, client.ssl_params, client.lw_topic)
client.subscribe(ROOT + "will")
client.ping()
client.wait_msg()
dying.lw_topic, dying.lw_msg = ROOT + "will", "gone"
dying.connect()
dying.sock.close()
client.wait_msg()
""",
    "a subclass that reconnects": """
class Robust(MQTTClient):
    def wait_msg(self):
        try:
            return super().wait_msg()
        except OSError:
            print("reconnecting")
            super().connect(False)
client = Robust(ROOT + "robust", "127.0.0.1", make().port)
client.connect()
client.check_msg()
connected("robust")
client.wait_msg()
client.check_msg()
""",
    "mistakes raise": """
client = connected()
try:
    client.publish(ROOT + "number", 21)
except TypeError:
    print("not a payload")
client.disconnect()
for action in (lambda: client.publish(ROOT + "late", "x"), client.ping, client.check_msg, client.disconnect):
    try:
        action()
    except OSError:
        print("closed")
""",
}


def run(script, broker, name, module="wakepost_node.simple", **options):
    return micropython("-c", PRELUDE.format(module=module, port=broker.port, name=name) + script, **options)


@pytest.mark.parametrize("name", SCRIPTS)
def test_it_prints_the_same(name, broker):
    theirs = run(SCRIPTS[name], broker, name, "umqtt.simple", path=fetch_umqtt())
    assert theirs and run(SCRIPTS[name], broker, name) == theirs


def test_a_message_queued_ahead_of_a_clean_connect_is_sent(broker):
    script = """
client = make()
client.publish(ROOT + "early", "21°", retain=True, qos=1, wait=False)
client.connect()
client.subscribe(ROOT + "early")
client.wait_msg(20)
try:
    client.publish(ROOT + "early", "x", qos=3)
except ValueError as error:
    print(error)
"""
    assert run(script, broker, "queued") == "b'early' 4 b'21\\xc2\\xb0'\nqos must be 0, 1 or 2\n"


@pytest.mark.parametrize("qos", [1, 2])
def test_a_callback_that_publishes_gets_300_queued_commands_in_order(qos, broker):
    script = """
client = connected(clean=False)
client.subscribe(ROOT + "command", QOS)
client.disconnect()
other = connected("other")
for count in range(300):
    other.publish(ROOT + "command", str(count), qos=QOS)

def answer(topic, message):
    client.publish(ROOT + "answer", message, qos=1)
    if message == b"100" and not failed:
        failed.append(message)
        raise OSError
    handled.append(int(message))
handled, failed = [], []
client.set_callback(answer)
client.connect(False)
while len(handled) < 300:
    try:
        client.wait_msg()
    except OSError:
        client.disconnect()
        client.connect(False)  # the command was not acknowledged, so it comes again
print(handled == list(range(300)) or handled)
"""
    assert run(f"QOS = {qos}" + script, broker, f"commands{qos}") == "True\n"


def manual_example(containing, broker):
    manual = (Path(__file__).parents[2] / "docs/reference/client.md").read_text(encoding="utf-8")
    blocks = (block.split("```")[0] for block in manual.split("```python")[1:])
    script = next(block for block in blocks if containing in block)
    return script.replace('"192.168.1.10", user="shed", password="secret"', f'"127.0.0.1", {broker.port}')


def test_the_manuals_blocking_examples_run(broker):
    properties = manual_example("NO_LOCAL", broker)
    script = manual_example("set_callback", broker).replace(
        "client.disconnect()", properties + "client.disconnect()"
    )
    with Paho(broker.url) as other:
        other.publish("shed/command", b"open", retain=True)
        other.subscribe("pump/command")
        assert micropython("-c", script) == "b'shed/command' b'open'\n"
        assert other.receive()[0].properties.UserProperty == [("by", "shed")]


def test_the_manuals_asyncio_example_runs(broker):
    with Paho(broker.url) as other:
        other.publish("shed/door", b"stop", retain=True)
        other.subscribe("shed/status")
        assert micropython("-c", manual_example("wakepost_node.aio", broker)) == "b'shed/door' b'stop'\n"
        assert other.receive()[0].payload == b"online"
