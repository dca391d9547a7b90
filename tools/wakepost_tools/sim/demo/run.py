"""Starts the demo's cloud, gateway and fleet, and plays a command, an outage with an alarm, and two updates."""

import asyncio
import json
import logging
import socket
import sys
from contextlib import AsyncExitStack, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from wakepost_gateway.config.bridge import BridgeSettings
from wakepost_gateway.config.reader import read_toml
from wakepost_gateway.config.schema import Config, Listener
from wakepost_gateway.config.units import Duration
from wakepost_gateway.config.web import WebSettings
from wakepost_gateway.gateway import Gateway
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.process.app import run_gateway
from wakepost_gateway.process.logs import log
from wakepost_gateway.store.accounts import Device, digest
from wakepost_tools.provision.provisioning import new_secret
from wakepost_tools.relay import Relay
from wakepost_tools.sim.demo.past import write_past
from wakepost_tools.sim.demo.state import DemoState, SensorView
from wakepost_tools.sim.demo.updates import play_updates
from wakepost_tools.sim.demo.views import open_view
from wakepost_tools.sim.demo.webhook import Webhook
from wakepost_tools.sim.live.fleet import RealTimeFleet
from wakepost_tools.sim.live.target import Target
from wakepost_tools.sim.scenario.events import HeatWave
from wakepost_tools.sim.scenario.plan import Plan
from wakepost_tools.sim.scenario.schema import MAX_RUN_S, SITE, Scenario

FLEET = Path(__file__).with_name("fleet.toml")
HOST = "127.0.0.1"
MQTT_PORT, WEB_PORT = 1883, 8080
UPLINK_BYTES_PER_SECOND = 2000  # Slow enough to watch a backlog drain.
TICK_S = 0.2
TICKS_PER_BACKLOG_SAMPLE = 2
ROUND_S = 45  # The script then begins again.
HEAT_WAVE_ROUNDS = 100  # In each of these rounds, a freezer warms up while the uplink is cut.
CUT_AT_S, CUT_FOR_S = 6.0, 7.0
UPDATES_END_S = 30  # A shorter demo leaves out the updates.
DRAIN_TIMEOUT_S = 40  # The longest wait at the end for the backlog to go.
NEXT_STEPS = """
Next:  wakepost sim     a week of 50 sensors, in seconds
       wakepost init    set up a real gateway"""


async def run_demo(duration_s: float | None) -> bool:
    """Returns whether no reading was lost. Cancelling this, as Ctrl-C does, ends the demo early."""
    log.addHandler(logging.NullHandler())  # Hide the warnings about the uplink, which the demo cuts itself.
    async with AsyncExitStack() as stack:
        folder = Path(
            stack.enter_context(TemporaryDirectory(prefix="wakepost-demo-", ignore_cleanup_errors=True))
        )
        cloud = await stack.enter_async_context(run_gateway(_config("cloud", folder / "cloud", 0)))
        relay = Relay(cloud.addresses[0].port)
        relay.open(UPLINK_BYTES_PER_SECOND)
        stack.callback(relay.close)
        setups = Plan(read_toml(FLEET, Scenario), live=True).setups.values()
        write_past(folder / "gateway", {name: each.signals for each in setups for name in each.group.names()})
        webhook = Webhook()
        config = structs.replace(
            _config(SITE, folder / "gateway", _port_if_free(MQTT_PORT)),
            web=WebSettings(url=f"http://{HOST}:{_port_if_free(WEB_PORT)}"),
            notify=[await stack.enter_async_context(webhook.listening(HOST))],
            bridge=BridgeSettings(urls=[f"mqtt://{HOST}:{relay.port}"]),
        )
        gateway = await stack.enter_async_context(run_gateway(config))
        demo = Demo(gateway, cloud, relay, duration_s or MAX_RUN_S)
        webhook.on_title = demo.show_notification
        await demo.play()
    print(demo.summary())
    return not demo.missing


class Demo:
    """Runs the fleet and the script, and keeps the state that the views show up to date."""

    def __init__(self, gateway: Gateway, cloud: Gateway, relay: Relay, duration_s: float) -> None:
        self._gateway, self._cloud, self._relay = gateway, cloud, relay
        self._duration_s = duration_s
        self._cut_at_s = min(CUT_AT_S, duration_s * 0.3)
        self._cut_for_s = min(CUT_FOR_S, duration_s * 0.35)
        secret = new_secret()
        self._fleet = RealTimeFleet(self._plan(), Target(str(gateway.addresses[0]), password=secret))
        with gateway.folder.edit_accounts() as accounts:  # Only a device that logs in is offered updates.
            accounts.devices = {board.name: Device(digest(secret.encode())) for board in self._fleet.boards}
        gateway.driver.turn()
        gateway.core.broker.set_accounts(accounts)
        sensors = {board.name: SensorView() for board in self._fleet.boards}
        self._state = DemoState(SITE, gateway.addresses[0], gateway.web_address, sensors)
        self._spooled_readings = 0
        self._in_outage = False  # From the cut until the script has said that the backlog has drained.
        for each, watcher in (gateway, self._state.on_gateway_message), (cloud, self._state.on_cloud_message):
            each.driver.turn()
            each.core.broker.watch(f"{SITE}/#", watcher)

    @property
    def missing(self) -> int:
        """How many acknowledged readings are neither at the cloud nor in the gateway's spool."""
        return max(0, self._state.acknowledged - self._state.delivered - self._spooled_readings)

    async def play(self) -> None:
        state = self._state
        with open_view(state) as show, suppress(asyncio.CancelledError):
            ticks = count()

            async def tick() -> None:
                await asyncio.sleep(TICK_S)
                if script.done():
                    script.result()  # Raises its exception, if it has failed.
                self._observe(sample_backlog=next(ticks) % TICKS_PER_BACKLOG_SAMPLE == 0)
                show()

            script = asyncio.create_task(self._script())
            try:
                async with self._fleet.running():
                    while state.now < self._duration_s:
                        await tick()
                self._relay.open(UPLINK_BYTES_PER_SECOND)
                await tick()
                deadline_s = self._duration_s + DRAIN_TIMEOUT_S
                while (self._in_outage or state.waiting or state.uplink != "up") and state.now < deadline_s:
                    await tick()
            finally:
                script.cancel()
        self._observe(sample_backlog=False)

    def show_notification(self, title: str) -> None:
        self._state.log(f"Notified by webhook: {title.removeprefix(f'{SITE}: ')}", "alarm")

    def summary(self) -> str:
        state = self._state
        text = f"\n{state.taken:,} readings were taken, and {state.delivered:,} reached the cloud."
        text += f" {self.missing:,} are missing." if self.missing else " None was lost."
        if on_the_way := state.taken - state.delivered - self.missing:
            text += f"\nThe demo stopped with {on_the_way:,} still on their way."
        return f"{text}\n{NEXT_STEPS}"

    def _plan(self) -> Plan:
        scenario = read_toml(FLEET, Scenario)
        scenario.duration = Duration(self._duration_s)
        scenario.events = [
            HeatWave(at=Duration(at + self._cut_at_s), duration=Duration(22), rise=11, devices="freezer-1")
            for at in range(0, HEAT_WAVE_ROUNDS * ROUND_S, ROUND_S)
        ]
        plan = Plan(scenario, live=True)
        plan.updatable = True
        return plan

    async def _script(self) -> None:
        state, relay = self._state, self._relay
        state.log("Each sensor runs the real firmware: wake, read, report, sleep.")
        for round_number in count():
            await self._sleep_until(round_number * ROUND_S + self._cut_at_s / 2)
            self._send_command(
                "greenhouse-1", {"command": "set", "output": "vent", "value": round_number % 2 == 0}
            )
            state.log('The cloud sends "set vent" to greenhouse-1, which is asleep.')
            await self._sleep_until(round_number * ROUND_S + self._cut_at_s)
            relay.cut()
            state.peak_waiting, self._in_outage = 0, True
            state.log("The uplink is cut. Readings now gather on the gateway's disk.", "bad")
            await asyncio.sleep(self._cut_for_s)
            relay.open(UPLINK_BYTES_PER_SECOND)
            state.log("The uplink is restored. The bridge reconnects at its next attempt.")
            while state.uplink != "up":
                await asyncio.sleep(TICK_S)
            while state.waiting > 1:
                await asyncio.sleep(TICK_S)
            state.log(f"The backlog of {state.peak_waiting} messages has drained.", "good")
            self._in_outage = False
            if round_number == 0 and self._duration_s >= UPDATES_END_S:
                await play_updates(self._gateway, state)
            if (round_number + 1) * ROUND_S + CUT_AT_S + CUT_FOR_S > self._duration_s:
                return

    async def _sleep_until(self, at_s: float) -> None:
        await asyncio.sleep(at_s - self._fleet.runtime.now)

    def _send_command(self, device: str, request: dict[str, object]) -> None:
        self._cloud.driver.turn()
        self._cloud.core.broker.publish(Message(f"{SITE}/{device}/command", json.dumps(request).encode(), 2))

    def _observe(self, sample_backlog: bool) -> None:
        """Copies the current figures into the state that the views show."""
        state, ledger, bridge = self._state, self._fleet.ledger, self._gateway.core.bridge
        for failure in self._fleet.failure, self._gateway.driver.crashed, self._cloud.driver.crashed:
            if failure.done():
                raise failure.result()
        assert bridge is not None
        self._gateway.driver.turn()
        status = bridge.status()
        state.now, state.waiting = self._fleet.runtime.now, status.waiting
        state.peak_waiting = max(state.peak_waiting, state.waiting)
        state.taken, state.acknowledged = ledger.made["telemetry"], ledger.arrived["telemetry"]
        state.uplink = (
            "cut" if not self._relay.is_open else "up" if status.state == "connected" else "connecting"
        )
        self._spooled_readings = sum(kind.waiting for kind in status.types if kind.name == "telemetry")
        if sample_backlog:
            state.backlog.append(status.waiting)


def _config(site: str, folder: Path, port: int) -> Config:
    listener = Listener(url=f"mqtt://{HOST}:{port}", anonymous=True)
    return Config(site=site, data_dir=folder, clock="trusted", listeners=[listener])


def _port_if_free(port: int) -> int:
    """Returns `port` if it is free. Otherwise returns 0, which lets the system pick one."""
    with socket.socket() as probe:
        if sys.platform == "linux":  # Elsewhere this would let it share a port that is in use.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return 0
    return port
