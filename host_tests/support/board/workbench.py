"""A stand-in ESP32 with a sensor and a network, and a subscriber that sees what it sends."""

import json
from uuid import uuid4

from host_tests.support.board.esp32 import Esp32
from host_tests.support.board.node import settings

I2C = {"sda": 21, "scl": 22}
WIFI = {"ssid": "shed", "password": "secret"}
CELLULAR = {"apn": "iot", "tx": 27, "rx": 26, "power_pin": 4}
SENSIRION = {"68": {"read": "666693beef92"}}  # An SHT4x reads this as 25 °C and 87.23 %.


class Workbench:
    """One board, and a subscriber to its topics."""

    def __init__(self, folder, broker, listener):
        self.folder, self.broker, self.listener = folder, broker, listener
        self.prefix = f"acme/izmir/{folder.name}/"
        listener.subscribe(self.prefix + "#")

    def board(self, world=(), files=(), **values):
        defaults = {"name": self.folder.name, "port": self.broker.port, "wifi": WIFI}
        defaults["sensors"] = [{"driver": "sht4x", **I2C}]
        board = Esp32(self.folder, **{"i2c": SENSIRION, **dict(world)})
        return board.install(settings(**{**defaults, **values}), **dict(files))

    def received(self, kind):
        """All that the broker has taken on that topic so far."""
        wait_for_queued(self.listener)
        return payloads_on(self.listener, self.prefix + kind)

    def values(self):
        return {
            key: value
            for key, value in self.received("telemetry")[-1].items()
            if key not in ("seq", "time", "age_s")
        }


def wait_for_queued(client):
    """Waits until a paho client has everything that the broker has queued for it so far."""
    marker = f"marker/{uuid4()}"
    client.subscribe(marker, 2)
    client.publish(marker, b"0", qos=2)
    client.wait_until(lambda: payloads_on(client, marker))


def payloads_on(client, topic):
    return [json.loads(message.payload) for message in list(client.messages) if message.topic == topic]


def calls(board, what):
    return [event[1:] for event in board.events if event[0] == what]


def change_settings(folder, **changes):
    path = folder / "wakepost.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
