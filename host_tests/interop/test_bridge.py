"""The running gateway's bridge, to real brokers over real sockets."""

import pytest

from host_tests.support.cloud import topic
from host_tests.support.paho import Paho


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_readings_go_up_to_mosquitto_and_commands_come_down(start_mosquitto, start_gateway, protocol):
    cloud = start_mosquitto()
    gateway = start_gateway(f'[bridge]\nurls = ["{cloud.url}"]\nprotocol = "{protocol}"')
    with Paho(cloud.url, "consumer") as consumer, Paho(gateway.url, "d1") as device:
        consumer.subscribe(topic("alarm"), 2)
        device.subscribe(topic("command"), 2)
        device.publish(topic("alarm"), b"fire", 2)
        assert consumer.payloads(1) == [b"fire"]
        consumer.publish(topic("command"), b"reboot", 2)
        assert device.payloads(1) == [b"reboot"]
