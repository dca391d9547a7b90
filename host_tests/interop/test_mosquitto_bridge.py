"""A real Mosquitto bridges to the gateway, with its default settings."""

import pytest

from host_tests.support.gateway.rig import SECRET
from host_tests.support.programs.paho import Paho


@pytest.mark.parametrize("version", ["mqttv31", "mqttv311", "mqttv50"])
def test_messages_cross_both_ways_once_and_the_bridge_reports_its_state(gateway, start_mosquitto, version):
    with gateway.paho("mqtt", username="ayse", password=SECRET) as here:
        here.publish(f"{version}/before", retain=True)
        here.subscribe(f"$SYS/broker/connection/{version}/state")
        mosquitto = start_mosquitto(
            f"connection up\naddress 127.0.0.1:{gateway.port('mqtt')}\nbridge_protocol_version {version}\n"
            f"remote_clientid {version}\nremote_username ayse\nremote_password {SECRET.decode()}\n"
            f"topic {version}/# both 2\ntopic unused out"
        )
        assert here.payloads() == [b"1"]
        with Paho(mosquitto.url) as there:
            for client in (here, there):
                client.subscribe(f"{version}/#", 2, retainAsPublished=True)
                assert client.receive()[0].topic == f"{version}/before"
            for sender, retain in [(here, True), (there, True), (there, False), (here, False)]:
                sender.publish(f"{version}/live", payload := f"{id(sender)} {retain}".encode(), 2, retain)
                for client in (here, there):  # An echo would arrive in place of the next message.
                    (message,) = client.receive()
                    assert (message.payload, message.retain) == (payload, retain)
        mosquitto.kill()
        assert here.payloads() == [b"0"]
