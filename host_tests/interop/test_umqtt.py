"""The real umqtt.simple, on real MicroPython, with a device's credential."""

import os
import subprocess

from host_tests.support.gateway.rig import SECRET, SITE
from host_tests.support.programs.processes import program
from wakepost_tools.bench.device.umqtt import fetch_umqtt

WAKE = """
from umqtt.simple import MQTTClient

client = MQTTClient("umqtt", "127.0.0.1", {port}, "umqtt", {secret!r}, keepalive=60)
client.set_last_will("{prefix}/status", "offline", qos=1)
client.set_callback(lambda topic, payload: print(payload.decode()))
resumed = client.connect(clean_session=False)
print("resumed", resumed)
if not resumed:
    client.subscribe("{prefix}/command", 1)
client.wait_msg()
client.publish("{prefix}/telemetry", "21.5", qos=1)
client.publish("{prefix}/diagnostics", "-60 dBm")
if not resumed:
    client.disconnect()
"""


def test_a_sleeping_client_reports_receives_its_commands_and_leaves_a_will(gateway):
    prefix = f"{SITE}/umqtt"
    script = WAKE.format(port=gateway.port("mqtt"), secret=SECRET, prefix=prefix)

    def wake():
        environment = {**os.environ, "MICROPYPATH": str(fetch_umqtt())}
        return subprocess.check_output([program("micropython"), "-c", script], env=environment, timeout=30)

    with gateway.paho("mqtt", username="ayse", password=SECRET) as operator:
        operator.publish(f"{prefix}/command", b"before its first wake")
        for kind in ("telemetry", "diagnostics", "status"):
            operator.subscribe(f"{prefix}/{kind}")
        assert wake() == b"resumed 0\nbefore its first wake\n"
        assert operator.payloads(2) == [b"21.5", b"-60 dBm"]
        operator.publish(f"{prefix}/command", b"while it slept")
        assert wake() == b"resumed 1\nwhile it slept\n"
        assert operator.payloads(3) == [b"21.5", b"-60 dBm", b"offline"]
