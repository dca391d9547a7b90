"""A fleet in real time: each board is a task on the event loop."""

import asyncio
import math
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

from wakepost_gateway.errors import UserError
from wakepost_tools.sim.device.board import Board, Wake
from wakepost_tools.sim.device.engines import MAX_ON_MICROPYTHON, Engine, choose_engine
from wakepost_tools.sim.live.link import LiveLink
from wakepost_tools.sim.live.target import Target
from wakepost_tools.sim.observe.ledger import Book, Entry, Ledger
from wakepost_tools.sim.observe.trace import Sink, Trace
from wakepost_tools.sim.results import Results, close_ledger
from wakepost_tools.sim.scenario.plan import Plan

GRACE_S = 5  # For the wakes that are under way at the end.
SPARE_FILES = 200
FILES_A_DEVICE = 3  # A socket, and another that is closing; or MicroPython's pipes.


class RealTime:
    stormy = True

    def __init__(self) -> None:
        self.epoch = time.time()
        self._began = time.monotonic()
        self._readers = ThreadPoolExecutor(MAX_ON_MICROPYTHON, "micropython")

    @property
    def now(self) -> float:
        return time.monotonic() - self._began

    def sleep(self, seconds: float) -> Awaitable[object]:
        return asyncio.sleep(seconds)

    async def blocking(self, read: Callable[[], bytes]) -> bytes:
        return await asyncio.get_running_loop().run_in_executor(self._readers, read)


class Fleet:
    def __init__(self, plan: Plan, target: Target, engine: Engine = "cpython") -> None:
        self._scenario = scenario = plan.scenario
        if target.tls and engine == "micropython" and not target.ca:
            raise UserError("MicroPython trusts no authority of its own. Name the broker's with --ca.")
        if 0 < len(target.provisioned) < scenario.devices:
            raise UserError(
                f"{target.logins} has {len(target.provisioned)} logins, for {scenario.devices} devices."
            )
        self._wake: Wake = choose_engine(engine, scenario.devices, sockets=True)
        _allow_open_files(FILES_A_DEVICE * scenario.devices + SPARE_FILES)
        self.world = RealTime()
        self.ledger = Ledger(self.world, math.inf)
        self.boards: list[Board] = []
        for design in plan.designs.values():
            for name in design.group.names():
                board = Board(
                    plan, design, design.settings(**target.settings(len(self.boards), name)), self.ledger
                )
                board.link = LiveLink(board, target)
                self.boards.append(board)
        self._tasks: list[asyncio.Task[None]] = []
        self._stopping = False
        self.failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()

    def follow(self, name: str, sink: Sink) -> None:
        for board in self.boards:
            if board.name == name:
                board.trace = Trace(self.world, name, sink)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """The boards are switched on across one interval, or half of the run if that is shorter."""
        for board in self.boards:
            start_at = board.rng.random() * min(board.design.group.interval, self._scenario.duration / 2)
            self._tasks.append(asyncio.create_task(self._run(board, start_at)))
        try:
            yield
        finally:
            await self._stop()

    def results(self, duration_s: float) -> Results:
        scenario, wakes = self._scenario, sum(board.wakes for board in self.boards)
        return close_ledger(self.ledger, _fate, scenario.seed, scenario.faults, round(duration_s, 3), wakes)

    async def _run(self, board: Board, start_at: float) -> None:
        try:
            await board.run(self._wake_unless_stopping, start_at)
        except Exception as error:
            if not self.failure.done():
                self.failure.set_result(error)
        finally:
            board.link.close()

    async def _wake_unless_stopping(self, board: Board) -> int:
        if self._stopping:
            board.wakes -= 1
            raise asyncio.CancelledError
        return await self._wake(board)

    async def _stop(self) -> None:
        """No reading is left on the wire, if the broker answers soon."""
        self._stopping = True
        deadline = self.world.now + GRACE_S
        try:
            while self.world.now < deadline and any(map(_is_busy, self.boards, self._tasks)):
                await asyncio.sleep(0.02)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)


def _is_busy(board: Board, task: asyncio.Task[None]) -> bool:
    if task.done() or board.woke_at is None:
        return False
    return board.settings.mode == "sleep" or any(entry.on_device for entry in board.book.open.values())


def _fate(book: Book, entry: Entry) -> str:
    return entry.excuse or "pending"


def _allow_open_files(count: int) -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            with suppress(ValueError):  # Past the system's own limit. Sleepers need few at a time.
                resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
