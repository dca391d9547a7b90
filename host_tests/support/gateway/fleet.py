"""An in-memory gateway for the fleet's tests, with helpers that act as devices."""

import json

from host_tests.support.gateway.rig import SITE, Rig
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Disconnect, Message, Will

INTERVAL_S = 900
STATE = {"interval_s": INTERVAL_S, "mode": "sleep", "battery": 3.7, "sensors": {"temperature": "°C"}}


class FleetRig(Rig):
    """A `Rig` with helpers that connect, publish and disconnect as the firmware does."""

    def start(self):
        super().start()
        self.fleet = self.core.fleet

    def restart_cleanly(self, down_s):
        """Saves everything, stays off for `down_s` seconds, and starts again."""
        self.core.begin_turn()
        self.fleet.activity.save()
        self.core.services.journal.require()
        self.settle()
        self.crash(down_s)

    def wake(self, name, **messages):
        """Connects a device and publishes one message for each keyword, which names its type. It stays connected."""
        will = Will(Message(f"{SITE}/{name}/status", b'{"online":false}', 1, True), 3 * INTERVAL_S + 10)
        device = self.connect(name, expiry_s=86_400, will=will)
        for kind, value in messages.items():
            device.publish(
                f"{SITE}/{name}/{kind}", value if isinstance(value, bytes) else json.dumps(value).encode()
            )
        return device

    def report(self, name, **messages):
        """Connects a device, publishes, and disconnects as it would before sleeping."""
        self.wake(name, **messages).send(Disconnect(reasons.DISCONNECT_WITH_WILL))

    def join(self, name, **state):
        """Sends a device's first report: its `status` and its `state`."""
        self.report(name, status={"online": True}, state=STATE | state)

    def status(self, name):
        self.core.begin_turn()
        return self.fleet.condition(name).status
