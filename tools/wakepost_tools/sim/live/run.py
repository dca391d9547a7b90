"""`wakepost sim --url`: runs a fleet against a real broker, and returns the results."""

import asyncio
import os
import ssl
from collections.abc import Callable
from contextlib import suppress

from wakepost_gateway.errors import UserError
from wakepost_tools.sim.device.engines import Engine
from wakepost_tools.sim.live.fleet import RealTimeFleet
from wakepost_tools.sim.live.target import Target
from wakepost_tools.sim.observe.trace import TraceSink
from wakepost_tools.sim.results import Results
from wakepost_tools.sim.scenario.plan import Plan

CONNECT_TIMEOUT_S = 10
TICK_S = 0.25

Progress = Callable[[float, str], None]  # Takes the seconds that have passed, and a status text.


async def run_live(
    plan: Plan, target: Target, engine: Engine, progress: Progress, trace: tuple[str, TraceSink] | None = None
) -> Results:
    """Cancelling this, as Ctrl-C does, ends the run early and still returns its results."""
    await _check_reachable(target)
    fleet, duration_s = RealTimeFleet(plan, target, engine), plan.scenario.duration
    runtime, ledger = fleet.runtime, fleet.ledger
    if trace:
        fleet.start_trace(*trace)
    async with fleet.running():
        began_at = runtime.now
        with suppress(asyncio.CancelledError):
            while (left_s := began_at + duration_s - runtime.now) > 0:
                if (await asyncio.wait([fleet.failure], timeout=min(left_s, TICK_S)))[0]:
                    raise fleet.failure.result()
                counts = (
                    f"{ledger.made['telemetry']:,} readings, {ledger.arrived['telemetry']:,} acknowledged"
                )
                progress(runtime.now - began_at, counts)
        ran_s = min(runtime.now - began_at, duration_s)
    return fleet.results(ran_s)


async def _check_reachable(target: Target) -> None:
    """Connects once, so that a wrong address gets an error at once. The devices would retry for ever."""
    address = target.address
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            _, writer = await asyncio.open_connection(address.host, address.port, ssl=target.tls)
    except ssl.SSLCertVerificationError as error:
        cause = f"{error.verify_message.rstrip('.')}. Check the host's name, and give its authority with --ca"
        raise UserError(f"The certificate of {address} is not trusted: {cause}.") from None
    except TimeoutError:
        raise UserError(f"{address} did not answer in {CONNECT_TIMEOUT_S} s.") from None
    except OSError as error:
        is_system_error = (error.errno or 0) > 0 and not isinstance(error, ssl.SSLError)
        cause = os.strerror(error.errno or 0) if is_system_error else str(error) or "it closed the connection"
        raise UserError(f"Cannot connect to {address}: {cause}.") from None
    writer.transport.abort()
