"""`MQTTClient` on real MicroPython, and installing it."""

import json
import subprocess
from pathlib import Path

import pytest

from host_tests.support.board.micropython import micropython
from host_tests.support.programs.processes import free_port, program
from wakepost_node import VERSION
from wakepost_tools.bench.device.umqtt import fetch_umqtt

ROOT = Path(__file__).parents[2]
MIP_INSTALL = """
import sys
from pathlib import Path
from unittest.mock import Mock
from mpremote import mip
board = Mock(fs_exists=lambda path: Path(path).exists(), fs_mkdir=lambda path: Path(path).mkdir())
board.fs_writefile = lambda path, data, **_: Path(path).write_bytes(data)
mip._install_package(board, sys.argv[1], None, sys.argv[2], None, False)
"""
UMQTT_SCRIPT = """
from {module} import MQTTClient
client = MQTTClient("script", "127.0.0.1", {port}, keepalive=30)
client.set_callback(lambda topic, message: print(topic, message))
client.set_last_will("gone", "script")
print(bool(client.connect(clean_session=False)))
client.publish("kept", b"retained", retain=True, qos=1)
client.subscribe(b"kept", 1)
client.wait_msg()
client.ping()
client.publish("kept", "", True)
client.disconnect()
"""


def run(script, *arguments, **options):
    prelude = f"from wakepost_node.simple import *\narguments = {arguments!r}\n"
    return micropython("-c", prelude + script, **options).splitlines()


def test_a_umqtt_script_needs_only_a_new_import_to_run_on_the_package_that_mip_installs(
    start_mosquitto, tmp_path
):
    package = json.loads((ROOT / "package.json").read_text())
    assert package["version"] == VERSION
    subprocess.run([program("python"), "-c", MIP_INSTALL, ROOT / "package.json", tmp_path], check=True)

    ours, theirs = (
        micropython("-c", UMQTT_SCRIPT.format(module=module, port=start_mosquitto().port), path=path)
        for module, path in (("wakepost_node.simple", tmp_path), ("umqtt.simple", fetch_umqtt()))
    )
    assert ours.splitlines()[:2] == theirs.splitlines() == ["False", "b'kept' b'retained'"]


def test_a_batch_follows_connect_without_waiting_in_a_resumed_session(start_gateway):
    script = """
from wakepost_node.mqtt.saved import restore, save
first = MQTTClient("sleeper", "127.0.0.1", arguments[0])
first.set_callback(print)
first.connect(False)
first.subscribe("echo", 1)
first.disconnect()

received = []
client = MQTTClient("sleeper", "127.0.0.1", arguments[0])
client.set_callback(lambda topic, message: received.append(int(message)))
restore(client.client, save(first.client))
client.connect(False, wait=False)
for count in range(100):
    client.publish("echo", str(count), qos=1, wait=False)
client.wait()
while len(received) < 100:
    assert client.wait_msg(20)
print(received == list(range(100)), client.check_msg())
"""
    assert run(script, start_gateway().port) == ["True False"]


def test_it_falls_back_for_a_broker_with_neither_qos_2_nor_retain(start_mosquitto):
    script = """
client = MQTTClient("modest", "127.0.0.1", arguments[0])
client.set_callback(lambda topic, message: print(client.message.qos, client.message.retain))
client.set_last_will("will", "gone", True, 2)
client.connect()
client.subscribe("a", 1)
client.publish("a", "x", True, 2)
client.message or client.wait_msg(20)
"""
    assert run(script, start_mosquitto("max_qos 1\nretain_available false").port) == ["1 0"]


@pytest.mark.parametrize("refusal", ["closed port", "credentials"])
def test_200_refused_connections_leak_no_socket(refusal, start_gateway):
    script = """
import gc, os
gc.disable()
before = len(os.listdir("/proc/self/fd"))
causes = set()
for _ in range(200):
    try:
        MQTTClient("refused", "127.0.0.1", arguments[0], size=256).connect()
    except (OSError, MQTTException) as error:
        causes.add(type(error).__name__)
print(causes, len(os.listdir("/proc/self/fd")) - before)
"""
    port = free_port() if refusal == "closed port" else start_gateway(anonymous=False).port
    assert run(script, port) == ["{'OSError'} 0" if refusal == "closed port" else "{'MQTTError'} 0"]


def test_tls_verifies_the_server_unless_told_not_to(tls_broker):
    script = """
import ssl
port, ours, other_ca = arguments
for options in (
    {"ssl_params": {"cadata": ours, "server_hostname": "gateway.local"}},
    {"ssl_params": {"cadata": other_ca, "server_hostname": "gateway.local"}},
    {"ssl_params": {"cadata": ours, "server_hostname": "other.local"}},
    {},
    {"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)},
    {"ssl": ssl},
    {"verify": False},
    {"ssl": ssl, "verify": False},
):
    try:
        client = MQTTClient("secure", "127.0.0.1", port, **dict({"ssl": True}, **options))
        client.connect()
        client.publish("big", bytes(100000), qos=1)
        print("sent")
    except (OSError, ValueError) as error:
        print("refused")
"""
    output = run(script, *tls_broker)
    assert output == ["sent"] + ["refused"] * 5 + ["sent"] * 2
