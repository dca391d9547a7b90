"""Programs that follow the released docs still run.

The client's examples run on real MicroPython with only the files that `package.json` lists. The other documented
names are in `test_packs.py` (`packs.decode`) and `test_board.py` (`hw.unix`, and a user's sensor and command files).
"""

import json
import shutil
from pathlib import Path

import pytest

from host_tests.formats.released import FIXTURES
from host_tests.support.board.micropython import micropython
from host_tests.support.programs.paho import Paho
from wakepost_node.mqtt.client import Client

ROOT = Path(__file__).parents[2]
PROPERTY_NAMES = {
    "PAYLOAD_FORMAT": 0x01,
    "MESSAGE_EXPIRY": 0x02,
    "CONTENT_TYPE": 0x03,
    "RESPONSE_TOPIC": 0x08,
    "CORRELATION_DATA": 0x09,
    "SUBSCRIPTION_ID": 0x0B,
    "SESSION_EXPIRY": 0x11,
    "WILL_DELAY": 0x18,
    "REASON_STRING": 0x1F,
    "TOPIC_ALIAS_MAXIMUM": 0x22,
    "USER": 0x26,
    "NO_LOCAL": 0x04,
    "RETAIN_AS_PUBLISHED": 0x08,
    "RETAINED_IF_NEW": 0x10,
    "NO_RETAINED": 0x20,
}

SIMPLE = """
from wakepost_node.mqtt.properties import *
from wakepost_node.simple import MQTTClient, MQTTException

client = MQTTClient(client_id="shed", server="127.0.0.1", port=PORT, user=None, password=None, keepalive=60,
                    ssl=None, ssl_params={}, verify=True, size=4096)
client.set_callback(lambda topic, message: print(topic, message, client.message.qos, bool(client.message.retain)))
client.set_last_will(topic="shed/will", msg="gone", retain=False, qos=1, properties={WILL_DELAY: 5})
client.connect(clean_session=True, timeout=20, properties={SESSION_EXPIRY: 0}, wait=True)
client.subscribe(topic="shed/#", qos=1 | NO_LOCAL | NO_RETAINED, properties={SUBSCRIPTION_ID: 1})
client.subscribe("pump/command", 2)
client.publish(topic="shed/temperature", msg="21.5", retain=False, qos=1, wait=False)
client.wait()
client.publish("pump/command", "start", qos=2, wait=False, properties={
    MESSAGE_EXPIRY: 60, RESPONSE_TOPIC: b"shed/answers", CORRELATION_DATA: b"17", USER: [(b"by", b"shed")]})
print(client.wait_msg(timeout=20), client.message.properties[USER], client.check_msg())
client.unsubscribe(topic="shed/#")
client.ping()
try:
    client.subscribe("not/#/valid")
except MQTTException as error:
    print(isinstance(error, OSError), error.args[0] >= 0x80)
client.connect()
client.disconnect(reason=0)
"""

ACROSS_DEEP_SLEEP = """
from wakepost_node.mqtt.saved import restore, save
from wakepost_node.simple import MQTTClient

client = MQTTClient("shed", "127.0.0.1", PORT)
restore(client.client, SAVED)
del client.client.queue[:-30]
client.publish("shed/temperature", "22.0", qos=1, wait=False)
client.connect(clean_session=False, wait=False)
client.disconnect()
restore(client.client, save(client.client))
print(len(client.client.queue))
"""

CLIENT_ON_A_SOCKET = """
from wakepost_node.hw.tcp import Tcp
from wakepost_node.mqtt.client import Client
from wakepost_node.mqtt.saved import save

class Recording(Client):
    saved = b""

    def on_result(self, packet_id, reason):
        results[packet_id] = reason

    def checkpoint(self):
        self.saved = save(self)

async def main():
    client.connect(early=False)
    requests = [client.subscribe(b"echo", 1), client.publish(b"echo", b"hello", 1)]
    while not (message := await client.poll(stream, 1000)):
        pass
    requests.append(client.unsubscribe(b"echo"))
    client.ping()
    while not client.idle():
        await client.poll(stream, 1000)
    client.disconnect()
    await client.flush(stream)
    print(message.topic, message.payload, [results[each] for each in requests], bool(client.saved))

results, stream = {}, Tcp()
stream.dial("127.0.0.1", PORT, 10000)
client = Recording(b"shed", stream.ticks_ms, size=256)
try:
    main().send(None)
except StopIteration:
    pass
"""


@pytest.fixture
def run_script(tmp_path):
    for target, source in json.loads((ROOT / "package.json").read_text())["urls"]:
        (tmp_path / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / source, tmp_path / target)

    def run_script(script, **constants):
        return micropython("-c", f"globals().update({constants!r})\n{script}", path=tmp_path).splitlines()

    return run_script


def test_the_properties_have_their_names(run_script):
    script = "from wakepost_node.mqtt.properties import *\nprint([globals()[name] for name in NAMES])"
    assert run_script(script, NAMES=list(PROPERTY_NAMES)) == [str(list(PROPERTY_NAMES.values()))]


def test_the_simple_client_takes_each_documented_argument(run_script, start_gateway):
    assert run_script(SIMPLE, PORT=start_gateway().port) == [
        "b'pump/command' b'start' 2 False",
        "True [(b'by', b'shed')] False",
        "True True",
    ]


def test_a_session_that_the_released_client_saved_is_restored_and_sent(run_script, start_gateway):
    gateway, saved = start_gateway(), (FIXTURES / "client-session.bin").read_bytes()
    with Paho(gateway.url) as consumer:
        consumer.subscribe("shed/#")
        assert run_script(ACROSS_DEEP_SLEEP, PORT=gateway.port, SAVED=saved) == ["0"]
        first, alarm, second = consumer.receive(3)
    assert [first.payload, alarm.payload, second.payload] == [b"21.5", b"hot", b"22.0"]
    assert (alarm.topic, alarm.properties.ResponseTopic) == ("shed/alarm", "shed/answers")


def test_the_client_underneath_runs_on_a_socket(run_script, start_gateway):
    assert run_script(CLIENT_ON_A_SOCKET, PORT=start_gateway().port) == ["b'echo' b'hello' [1, 0, 0] True"]


def test_the_client_underneath_runs_on_cpython_for_a_caller_that_does_its_own_io():
    client = Client(b"shed", lambda: 0)
    client.connect()
    assert b"MQTT" in bytes(client.outgoing()) and client.patience(1000) == 1000
    connack_and_publish = b"\x20\3\0\0\0" + b"\x30\6\0\1t\0hi"
    client.room()[: len(connack_and_publish)] = connack_and_publish
    client.filled(len(connack_and_publish))
    assert client.has_packet() and client.handle() is None
    message = client.handle()
    assert (message.topic, message.payload, client.has_packet()) == (b"t", b"hi", False)
