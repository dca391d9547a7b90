"""A stand-in ESP32 that `flash --output` has set up, and the gateway's core on a loopback port, to update it."""

import json
import socket
import socketserver
import threading
from contextlib import suppress
from pathlib import Path

from host_tests.support.board.esp32 import Esp32
from host_tests.support.board.workbench import SENSIRION
from host_tests.support.gateway.rig import SITE, Rig
from host_tests.support.programs.site import WIFI_PASSWORD, run
from wakepost_gateway.config.schema import load_config
from wakepost_tools.flash.plan.update import UpdateBuilder
from wakepost_tools.provision.accounts import read_accounts

NAME = "freezer"
_UNSET = """device_file board wifi wifi_password_file wifi_lease apn interval sample mode tls host provisioning
    broker_url broker_site broker_user broker_ca broker_password_file replace"""
NO_OPTIONS = dict.fromkeys(_UNSET.split()) | dict.fromkeys(["sensors", "thresholds", "commands"], ())
NO_OPTIONS["config_path"] = Path("wakepost.toml")


def write_driver(value, body="pass", top=""):
    """Writes `soil.py`, which measures `value`."""
    Path("soil.py").write_text(
        f'{top}\nUNITS = {{"moisture": "%"}}\nasync def read(board, options):\n    {body}\n'
        f'    return {{"moisture": {value}}}\n'
    )
    return "soil.py"


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        gateway = self.server
        if not gateway.is_on:
            return
        gateway.rig.core.begin_turn()
        connection = gateway.rig.broker.new_connection(self, "127.0.0.1", False)
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            while gateway.bytes < gateway.breaks_at and (data := self.request.recv(65536)):
                gateway.bytes += len(data)
                gateway.rig.core.begin_turn()
                connection.receive(data)
                gateway.rig.settle()
        except ConnectionError:
            pass
        connection.lost()
        gateway.rig.settle()

    def write(self, data):
        gateway = self.server
        room, gateway.bytes = max(gateway.breaks_at - gateway.bytes, 0), gateway.bytes + len(data)
        with suppress(ConnectionError):
            self.request.sendall(data[:room])

    def close(self):
        with suppress(OSError):
            self.request.shutdown(socket.SHUT_WR)


class Updating(socketserver.TCPServer):
    """`bytes` counts the traffic, and the link breaks when that reaches `breaks_at`."""

    is_on, bytes, breaks_at = True, 0, 2**40

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.timeout = 0.002
        port = self.server_address[1]
        Path("wakepost.toml").write_text(f'site = "{SITE}"\n[[listeners]]\nurl = "mqtt://127.0.0.1:{port}"\n')

    def flash(self, *options, **world):
        run("flash", NAME, "--output", "board", "--wifi", "home", "--sensor", write_driver(1), *options)
        self.folder = Path("board").absolute()
        self.board = Esp32(self.folder, i2c=SENSIRION, **world)
        self.set_router(WIFI_PASSWORD)
        self.start_gateway()
        self.wake()
        return self

    def start_gateway(self):
        self.rig = Rig(accounts=read_accounts(load_config(Path("wakepost.toml"))))
        self.listener = self.rig.subscriber("#", qos=0)

    def set_router(self, password):
        self.board.world["access_points"] = [["home", password, "0a0b0c0d0e0f", -60]]

    @property
    def updates(self):
        return self.rig.core.fleet.updates

    def build(self, **options):
        return UpdateBuilder(NO_OPTIONS | options).build(self.updates.description(NAME), [NAME])

    def offer(self, update):
        return self.updates.offer(NAME, self.updates.add(update.package), update.after)

    def update(self, **options):
        """Sends an update, and wakes the board until it has ended. Returns its phase and cause."""
        self.offer(self.build(**options))
        return self.finish()

    def finish(self):
        for _ in range(20):
            self.wake()
            if not self.updates.queued(NAME):
                return self.updates.last(NAME).phase, self.updates.last(NAME).cause
        raise AssertionError(f"{self.updates.queued(NAME)}\n{self.board.output}")

    def wake(self, **this_boot):
        """One boot, after the sleep that the last one asked for. The gateway's clock keeps step."""
        self.rig.wait(self.board.world["sleep_ms"] / 1000)
        ended = []
        boot = threading.Thread(target=lambda: ended.append(self.board.boot(**this_boot)))
        boot.start()
        while boot.is_alive():
            self.handle_request()
        return ended[0]

    def received(self, kind):
        return [
            json.loads(each.message.payload)
            for each in self.listener.inbox
            if each.topic.endswith(f"/{kind}")
        ]

    def latest(self):
        return {
            key: value for key, value in self.received("telemetry")[-1].items() if key not in ("seq", "time")
        }
