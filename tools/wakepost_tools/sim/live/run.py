"""`wakepost sim --url`: a live fleet, from the first knock on the broker's door to its results."""

import asyncio
import os
import ssl
from collections.abc import Callable
from contextlib import suppress

from wakepost_gateway.errors import UserError
from wakepost_tools.sim.device.engines import Engine
from wakepost_tools.sim.live.fleet import Fleet
from wakepost_tools.sim.live.target import Target
from wakepost_tools.sim.observe.trace import Sink
from wakepost_tools.sim.results import Results
from wakepost_tools.sim.scenario.plan import Plan

KNOCK_S = 10
TICK_S = 0.25

Progress = Callable[[float, str], None]  # The seconds that have passed, and a word on the state of things.


async def run_live(
    plan: Plan, target: Target, engine: Engine, progress: Progress, trace: tuple[str, Sink] | None = None
) -> Results:
    """Ctrl-C, which cancels this, only ends the run early."""
    await _knock(target)
    fleet, duration_s = Fleet(plan, target, engine), plan.scenario.duration
    world, ledger = fleet.world, fleet.ledger
    if trace:
        fleet.follow(*trace)
    async with fleet.running():
        began = world.now
        with suppress(asyncio.CancelledError):
            while (left_s := began + duration_s - world.now) > 0:
                if (await asyncio.wait([fleet.failure], timeout=min(left_s, TICK_S)))[0]:
                    raise fleet.failure.result()
                counts = (
                    f"{ledger.made['telemetry']:,} readings, {ledger.arrived['telemetry']:,} acknowledged"
                )
                progress(world.now - began, counts)
        ran_s = min(world.now - began, duration_s)
    return fleet.results(ran_s)


async def _knock(target: Target) -> None:
    """A device would try again for ever, and a person wants to hear at once that the address is wrong."""
    address = target.address
    try:
        async with asyncio.timeout(KNOCK_S):
            _, writer = await asyncio.open_connection(address.host, address.port, ssl=target.tls)
    except ssl.SSLCertVerificationError as error:
        cause = f"{error.verify_message.rstrip('.')}. Check the host's name, and give its authority with --ca"
        raise UserError(f"The certificate of {address} is not trusted: {cause}.") from None
    except TimeoutError:
        raise UserError(f"{address} did not answer in {KNOCK_S} s.") from None
    except OSError as error:
        plain = (error.errno or 0) > 0 and not isinstance(error, ssl.SSLError)
        cause = os.strerror(error.errno or 0) if plain else str(error) or "it closed the connection"
        raise UserError(f"Cannot connect to {address}: {cause}.") from None
    writer.transport.abort()
