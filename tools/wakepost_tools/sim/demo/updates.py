"""The demo's updates over the air: a good one for the tanks, and a broken one that its canary rolls back."""

import asyncio
from random import Random

from wakepost_gateway.fleet.updates.records import Offer, Progress
from wakepost_gateway.fleet.updates.rollout import Rollout
from wakepost_gateway.gateway import Gateway
from wakepost_tools.sim.demo.state import DemoState
from wakepost_tools.sim.device.updates import make_update
from wakepost_tools.sim.scenario.events import UpdateChange

POLL_S = 0.2


async def play_updates(gateway: Gateway, state: DemoState) -> None:
    def log_outcome(name: str, progress: Progress) -> None:
        if progress.phase == "confirmed":
            state.log(f"{name} has run its new driver and reported, so it keeps it.", "good")
        elif progress.phase == "rolled back":
            state.log(f"{name} cannot run the update, and rolls back by itself.", "alarm")

    gateway.fleet.updates.listeners.append(log_outcome)
    state.log("A new driver goes over the air to the tanks, one of them first.")
    await _roll_out(gateway, [name for name in state.sensors if name.startswith("tank")], "good", "level.py")
    state.log("A broken driver goes to the greenhouses, one of them first.")
    names = [name for name in reversed(state.sensors) if name.startswith("greenhouse")]
    rollout = await _roll_out(gateway, names, "broken-driver", "vent.py")
    state.log(
        f"The rollout is {rollout.state}: {rollout.counts['cancelled']} greenhouses never got the update."
    )


async def _roll_out(gateway: Gateway, names: list[str], change: UpdateChange, summary: str) -> Rollout:
    updates, rollouts = gateway.fleet.updates, gateway.fleet.rollouts
    gateway.driver.turn()
    while not all(map(updates.description, names)):
        await asyncio.sleep(POLL_S)
        gateway.driver.turn()
    offers = {}
    for name in names:
        package, after = make_update(updates.description(name) or b"", change, Random(0))
        offers[updates.description_id(name)] = Offer(updates.add(package), updates.files.add(after))
    rollout = rollouts.create(summary, offers, canary=1)
    for name in names:
        rollouts.add(rollout, name)
    rollouts.start(rollout)
    while not rollout.has_ended:
        await asyncio.sleep(POLL_S)
    return rollout
