"""Sets the demo's parts up, and plays its script: a command, a cut uplink with an alarm in it, and the recovery."""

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
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.process.app import Gateway, run_gateway
from wakepost_gateway.process.logs import log
from wakepost_tools.relay import Relay
from wakepost_tools.sim.demo.story import Sensor, Story
from wakepost_tools.sim.demo.views import showing
from wakepost_tools.sim.live.fleet import Fleet
from wakepost_tools.sim.live.target import Target
from wakepost_tools.sim.scenario.events import HeatWave
from wakepost_tools.sim.scenario.plan import Plan
from wakepost_tools.sim.scenario.schema import MAX_RUN_S, SITE, Scenario

HOST = "127.0.0.1"
MQTT_PORT, WEB_PORT = 1883, 8080
UPLINK_BYTES_PER_SECOND = 2000  # Slow enough to watch a backlog drain.
TICK_S = 0.2
HISTORY_TICKS = 2
ROUND_S = 45  # The script then begins again.
WARM_ROUNDS = 100
CUT_AT_S, CUT_FOR_S = 6.0, 7.0
DRAIN_S = 40  # The longest wait at the end for the backlog to go.
NEXT = """
Next:  wakepost sim     a week of 50 sensors, in seconds
       wakepost init    set up a real gateway"""


async def run_demo(duration_s: float | None) -> bool:
    """Returns whether every reading is accounted for. Ctrl-C, which cancels this, only ends it early."""
    log.addHandler(logging.NullHandler())  # The cut uplink is no news here.
    async with AsyncExitStack() as stack:
        folder = Path(
            stack.enter_context(TemporaryDirectory(prefix="wakepost-demo-", ignore_cleanup_errors=True))
        )
        cloud = await stack.enter_async_context(run_gateway(_config("cloud", folder / "cloud", 0)))
        relay = Relay(cloud.addresses[0].port)
        relay.open(UPLINK_BYTES_PER_SECOND)
        stack.callback(relay.close)
        config = structs.replace(
            _config(SITE, folder / "gateway", _if_free(MQTT_PORT)),
            web=WebSettings(url=f"http://{HOST}:{_if_free(WEB_PORT)}"),
            bridge=BridgeSettings(urls=[f"mqtt://{HOST}:{relay.port}"]),
        )
        gateway = await stack.enter_async_context(run_gateway(config))
        demo = Demo(gateway, cloud, relay, duration_s or MAX_RUN_S)
        await demo.play()
    print(demo.verdict())
    return not demo.missing


class Demo:
    def __init__(self, gateway: Gateway, cloud: Gateway, relay: Relay, duration_s: float) -> None:
        self._gateway, self._cloud, self._relay = gateway, cloud, relay
        self._duration_s = duration_s
        self._cut_at_s = min(CUT_AT_S, duration_s * 0.3)
        self._cut_for_s = min(CUT_FOR_S, duration_s * 0.35)
        self._fleet = Fleet(self._plan(), Target(str(gateway.addresses[0])))
        sensors = {board.name: Sensor() for board in self._fleet.boards}
        self._story = Story(SITE, gateway.addresses[0], gateway.web_address, sensors)
        self._spooled = 0  # Readings.
        for each, watcher in (gateway, self._story.at_gateway), (cloud, self._story.at_cloud):
            each.driver.turn()
            each.core.broker.watch(f"{SITE}/#", watcher)

    @property
    def missing(self) -> int:
        return max(0, self._story.acknowledged - self._story.delivered - self._spooled)

    async def play(self) -> None:
        story = self._story
        with showing(story) as show, suppress(asyncio.CancelledError):
            ticks = count()

            async def tick() -> None:
                await asyncio.sleep(TICK_S)
                self._observe(remember=next(ticks) % HISTORY_TICKS == 0)
                show()

            script = asyncio.create_task(self._script())
            try:
                async with self._fleet.running():
                    while story.now < self._duration_s:
                        await tick()
                self._relay.open(UPLINK_BYTES_PER_SECOND)
                await tick()
                while (story.waiting or story.uplink != "up") and story.now < self._duration_s + DRAIN_S:
                    await tick()
                for _ in range(2):  # For the script to have its last word.
                    await tick()
            finally:
                script.cancel()
        self._observe(remember=False)

    def verdict(self) -> str:
        story = self._story
        text = f"\n{story.taken:,} readings were taken, and {story.delivered:,} reached the cloud."
        text += f" {self.missing:,} are missing." if self.missing else " None was lost."
        if on_the_way := story.taken - story.delivered - self.missing:
            text += f"\nThe demo stopped with {on_the_way:,} still on their way."
        return f"{text}\n{NEXT}"

    def _plan(self) -> Plan:
        scenario = read_toml(Path(__file__).with_name("fleet.toml"), Scenario)
        scenario.duration = Duration(self._duration_s)
        scenario.events = [
            HeatWave(at=Duration(at + self._cut_at_s), duration=Duration(22), rise=11, devices="freezer-1")
            for at in range(0, WARM_ROUNDS * ROUND_S, ROUND_S)
        ]
        return Plan(scenario, live=True)

    async def _script(self) -> None:
        story, relay = self._story, self._relay
        story.tell("Each sensor runs the real firmware: wake, read, report, sleep.")
        for turn in count():
            await self._until(turn * ROUND_S + self._cut_at_s / 2)
            self._command("greenhouse-1", {"command": "set", "output": "vent", "value": turn % 2 == 0})
            story.tell('The cloud sends "set vent" to greenhouse-1, which is asleep.')
            await self._until(turn * ROUND_S + self._cut_at_s)
            relay.close()
            story.most_waiting = 0
            story.tell("The uplink is cut. Readings now gather on the gateway's disk.", "bad")
            await asyncio.sleep(self._cut_for_s)
            relay.open(UPLINK_BYTES_PER_SECOND)
            story.tell("The uplink is mended. The bridge will find that out at its next try.")
            while story.uplink != "up":
                await asyncio.sleep(TICK_S)
            while story.waiting > 1:
                await asyncio.sleep(TICK_S)
            story.tell(f"The backlog of {story.most_waiting} messages has drained.", "good")
            if (turn + 1) * ROUND_S + CUT_AT_S + CUT_FOR_S > self._duration_s:
                return

    async def _until(self, moment: float) -> None:
        await asyncio.sleep(moment - self._fleet.world.now)

    def _command(self, device: str, request: dict[str, object]) -> None:
        self._cloud.driver.turn()
        self._cloud.core.broker.publish(Message(f"{SITE}/{device}/command", json.dumps(request).encode(), 2))

    def _observe(self, remember: bool) -> None:
        story, ledger, bridge = self._story, self._fleet.ledger, self._gateway.core.bridge
        for failure in self._fleet.failure, self._gateway.driver.crashed, self._cloud.driver.crashed:
            if failure.done():
                raise failure.result()
        assert bridge is not None
        self._gateway.driver.turn()
        status = bridge.status()
        story.now, story.waiting = self._fleet.world.now, status.waiting
        story.most_waiting = max(story.most_waiting, story.waiting)
        story.taken, story.acknowledged = ledger.made["telemetry"], ledger.arrived["telemetry"]
        story.uplink = (
            "cut" if not self._relay.is_open else "up" if status.state == "connected" else "dialling"
        )
        self._spooled = sum(kind.waiting for kind in status.types if kind.name == "telemetry")
        if remember:
            story.backlog.append(status.waiting)


def _config(site: str, folder: Path, port: int) -> Config:
    listener = Listener(url=f"mqtt://{HOST}:{port}", anonymous=True)
    return Config(site=site, data_dir=folder, clock="trusted", listeners=[listener])


def _if_free(port: int) -> int:
    """That port, or else 0, for which the system picks one."""
    with socket.socket() as probe:
        if sys.platform == "linux":  # Elsewhere this would let it share a port that is in use.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return 0
    return port
