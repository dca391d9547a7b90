"""A fleet in real time: each board is a task on the event loop."""

import asyncio
import math
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

from wakepost_gateway.errors import UserError
from wakepost_tools.provision.provisioning import Provisioning
from wakepost_tools.sim.device.board import Board, Wake
from wakepost_tools.sim.device.engines import MAX_MICROPYTHON_DEVICES, Engine, choose_engine
from wakepost_tools.sim.live.link import LiveLink
from wakepost_tools.sim.live.logins import assign_logins
from wakepost_tools.sim.live.target import Target
from wakepost_tools.sim.observe.ledger import DeviceLedger, Ledger
from wakepost_tools.sim.observe.trace import Trace, TraceSink
from wakepost_tools.sim.observe.undelivered import Entry
from wakepost_tools.sim.results import Results, count_results
from wakepost_tools.sim.scenario.group_setup import GroupSetup
from wakepost_tools.sim.scenario.plan import Plan
from wakepost_tools.sim.swap import Swap

STOP_TIMEOUT_S = 5  # How long wakes that are under way at the end may take to finish.
SPARE_FILES = 200
FILES_PER_DEVICE = 3  # A socket, and another that is closing; or MicroPython's pipes.


class RealTime:
    """The `Runtime` of live mode, on asyncio and the real clock."""

    faults_enabled = True

    def __init__(self) -> None:
        self.epoch = time.time()
        self._began_at = time.monotonic()
        self._readers = ThreadPoolExecutor(MAX_MICROPYTHON_DEVICES, "micropython")

    @property
    def now(self) -> float:
        return time.monotonic() - self._began_at

    def sleep(self, seconds: float) -> Awaitable[object]:
        return asyncio.sleep(seconds)

    async def blocking(self, read: Callable[[], bytes]) -> bytes:
        return await asyncio.get_running_loop().run_in_executor(self._readers, read)


class RealTimeFleet:
    """The boards of a live run. `failure` resolves with the first unexpected exception in any of them."""

    def __init__(self, plan: Plan, target: Target, engine: Engine = "cpython") -> None:
        self._scenario = plan.scenario
        if target.tls and engine == "micropython" and not target.authority:
            raise UserError("MicroPython trusts no authority of its own. Name the broker's with --ca.")
        devices = _devices(plan, target)
        self._wake: Wake = choose_engine(engine, len(devices), sockets=True)
        _allow_open_files(FILES_PER_DEVICE * len(devices) + SPARE_FILES)
        self.runtime = RealTime()
        swap = Swap()
        self.ledger = Ledger(self.runtime, swap, math.inf)
        self._links: list[LiveLink] = []
        for setup, name, login in devices:
            settings = setup.settings(**target.settings(name, login, setup.group.tls != "certificate"))
            self._links.append(LiveLink(Board(plan, setup, settings, self.ledger, swap), target))
        self.boards = [link.board for link in self._links]
        self._tasks: list[asyncio.Task[None]] = []
        self._stopping = False
        self.failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()

    def start_trace(self, name: str, sink: TraceSink) -> None:
        for board in self.boards:
            if board.name == name:
                board.trace = Trace(self.runtime, name, sink)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Runs the boards. Their starts are spread over one interval, or over half of the run if that is shorter."""
        for link in self._links:
            board = link.board
            start_at = board.fault_random.random() * min(
                board.setup.group.interval, self._scenario.duration / 2
            )
            self._tasks.append(asyncio.create_task(self._run(link, start_at)))
        try:
            yield
        finally:
            await self._stop()

    def results(self, duration_s: float) -> Results:
        scenario, wakes = self._scenario, sum(board.wakes for board in self.boards)
        return count_results(
            self.ledger, _outcome_of, scenario.seed, scenario.faults, round(duration_s, 3), wakes
        )

    async def _run(self, link: LiveLink, start_at: float) -> None:
        try:
            await link.board.run(self._wake_unless_stopping, start_at, None, link.abort)
        except Exception as error:
            if not self.failure.done():
                self.failure.set_result(error)
        finally:
            link.close()

    async def _wake_unless_stopping(self, board: Board) -> int:
        if self._stopping:
            board.wakes -= 1
            raise asyncio.CancelledError
        return await self._wake(board)

    async def _stop(self) -> None:
        """Waits briefly for the readings in flight to be acknowledged, and then cancels the boards."""
        self._stopping = True
        deadline = self.runtime.now + STOP_TIMEOUT_S
        try:
            while self.runtime.now < deadline and any(map(_is_busy, self.boards, self._tasks)):
                await asyncio.sleep(0.02)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)


def _devices(plan: Plan, target: Target) -> list[tuple[GroupSetup, str, Provisioning | None]]:
    """The group, name and login of each device."""
    logins = target.provisioned
    if not logins:
        return [(setup, name, None) for setup in plan.setups.values() for name in setup.group.names()]
    count = target.max_logins or len(logins)
    if len(logins) < count:
        raise UserError(f"{target.logins} has {len(logins)} logins, for {count} devices.")
    return [(setup, login.name, login) for setup, login in assign_logins(plan.setups, logins, count)]


def _is_busy(board: Board, task: asyncio.Task[None]) -> bool:
    if task.done() or board.woke_at is None:
        return False
    return board.settings.mode == "sleep" or any(
        entry.on_device for entry in board.device_ledger.undelivered.oldest_first()
    )


def _outcome_of(device_ledger: DeviceLedger, entry: Entry) -> str:
    return entry.loss_cause or "pending"


def _allow_open_files(count: int) -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            with suppress(ValueError):  # Over the system's limit. Sleeping devices may still fit.
                resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
