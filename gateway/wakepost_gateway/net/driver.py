"""Runs the core's turns on the event loop, and its commits on a thread, so the next batch fills during a commit."""

import asyncio
import re
import sqlite3
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from traceback import walk_tb
from typing import Any, Final

from wakepost_gateway.core import Core
from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt.packets import NEVER
from wakepost_gateway.store.database import Database
from wakepost_gateway.store.journal import Batch
from wakepost_gateway.store.maintenance import Maintenance

# A commit takes about as long whatever its size, so short delays after each one make the next batch larger:
# - Gathering: the next commit waits while input keeps arriving, for at most `GATHER_S`, or on a slow disk for twice
#   `PAUSE_FRACTION` of the last commit's duration. A lone client is therefore never delayed.
# - Pausing: on a slow disk, if clients already wait for the next commit, it waits for `PAUSE_FRACTION` of that duration
#   even without input. The clients that were just acknowledged then have time to send their next messages.
# Neither applies once the batch holds `LARGE_BATCH_BYTES`, since its size then decides how long it takes.
LARGE_BATCH_BYTES: Final = 1_000_000
GATHER_S: Final = 0.003
PAUSE_FRACTION: Final = 0.15

CORE_MODULE = re.compile(
    r"wakepost_gateway\.(core|broker|bridge|client|delivery|fleet|notify|runtime|store)\b"
)


def raised_in_core(error: BaseException) -> bool:
    """Whether an exception passed through the core, where it may have left a change half made."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)]
    return any(CORE_MODULE.match(module) for module in modules)


class Driver:
    """Hosts a `Core` on asyncio. A turn is one round of input, timers and output; `core.py` describes it."""

    def __init__(self, core: Core, database: Database) -> None:
        self.core = core
        self._database = database
        self._journal = core.services.journal
        self._edits_at_turn = 0
        self._loop = asyncio.get_running_loop()
        self._in_turn = False
        self._had_input = False
        self._gather_until = self._pause_until = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = NEVER
        self._batches: SimpleQueue[Batch | None] = SimpleQueue()
        self.is_writing = False  # Whether the commit thread is at work.
        self._maintenance = Maintenance(database, self._on_maintained, self._on_thread_bug)
        self._commit_thread = threading.Thread(target=self._commit_batches, name="commit", daemon=True)
        self._commit_thread.start()
        self.after_commit: list[Callable[[], object]] = []  # Each is called once, when the next commit ends.
        # Each is called with the duration, in seconds, of every synced commit.
        self.commit_listeners: list[Callable[[float], None]] = []
        self.crashed: asyncio.Future[BaseException] = self._loop.create_future()
        self._next_handler = self._loop.get_exception_handler()
        self._loop.set_exception_handler(self._on_unhandled)

    @property
    def changed_since_turn(self) -> bool:
        """Whether anything that is to be stored has changed in this turn, since the last call of `turn`."""
        return self._in_turn and self._journal.edits != self._edits_at_turn

    def turn(self) -> None:
        """Begins a turn unless one is open. It ends by itself after this iteration of the event loop.

        Call this before using the core, and again after every `await`.
        """
        self._had_input, self._edits_at_turn = True, self._journal.edits
        if not self._in_turn:
            self._begin_turn()

    async def durable(self) -> None:
        """Waits until every change so far is on disk. Raises `UserError` if the commit fails."""
        self.turn()
        journal = self.core.services.journal
        batch = journal.require()
        while journal.committed < batch:
            if self.crashed.done():
                raise UserError("The gateway has stopped before the change was stored.")
            ended = asyncio.Event()
            self.after_commit.append(ended.set)
            await ended.wait()
            if journal.failure:
                raise UserError(f"The gateway cannot write to its disk: {journal.failure}.")

    def crash(self, error: BaseException) -> None:
        """Stops all further output and commits, because after `error` the core's state cannot be trusted."""
        if not self.crashed.done():
            self.crashed.set_result(error)
            self._run_after_commit()

    def stop(self) -> None:
        self.crashed.cancel()
        if self._timer is not None:
            self._timer.cancel()
        self._batches.put(None)
        self._commit_thread.join()
        self._maintenance.stop()

    def _on_unhandled(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """The event loop calls this at once when a protocol or a callback raises, and so before the turn ends."""
        error = context.get("exception")
        if error is not None and raised_in_core(error):
            self.crash(error)
        if self._next_handler is not None:
            self._next_handler(loop, context)
        else:
            loop.default_exception_handler(context)

    def _begin_turn(self) -> None:
        self._in_turn = True
        self.core.begin_turn()
        self._loop.call_soon(self._end_turn)

    def _end_turn(self) -> None:
        now, services = time.monotonic(), self.core.services
        gathering = self._had_input and now < self._gather_until
        may_grow = services.journal.required and services.memory.unsaved < LARGE_BATCH_BYTES
        delayed = may_grow and (gathering or now < self._pause_until)
        self._in_turn = self._had_input = False
        if self.crashed.done():
            return
        try:
            batch = self.core.end_turn(may_commit=not delayed)
        except Exception as error:
            self.crash(error)
            return
        if batch is not None:
            self._database.unfolded_limit = services.memory.unfolded_limit
            self._batches.put(batch)
            self._gather_until = 0.0
        paused_until = self._pause_until if services.journal.required else 0.0
        if services.flush_queue.active or (delayed and batch is None and now >= paused_until):
            self._begin_turn()
        elif (
            deadline := min(self.core.deadline, paused_until if now < paused_until else NEVER)
        ) < self._timer_at:
            if self._timer is not None:
                self._timer.cancel()
            # uvloop rounds to whole milliseconds. Adding one keeps the timer from firing before the deadline.
            self._timer = self._loop.call_later(deadline - now + 0.001, self._on_timer)
            self._timer_at = deadline

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, NEVER
        self.turn()

    def _commit_batches(self) -> None:
        try:
            while (batch := self._batches.get()) is not None:
                self.is_writing = True
                self._commit(batch)
                self.is_writing = False
                self._maintenance.after_commit()
        except Exception as error:
            self._on_thread_bug(error)

    def _on_maintained(self) -> None:
        self._loop.call_soon_threadsafe(self.turn)  # So that the core sees what the maintenance has found.

    def _on_thread_bug(self, error: Exception) -> None:
        self._loop.call_soon_threadsafe(self.crash, error)

    def _commit(self, batch: Batch) -> None:
        started, failure = time.monotonic(), None
        try:
            self._database.commit(batch)
        except (sqlite3.Error, OSError) as error:
            failure = error
        self._loop.call_soon_threadsafe(self._commit_ended, batch, failure, time.monotonic() - started)

    def _commit_ended(self, batch: Batch, failure: Exception | None, seconds: float) -> None:
        self.turn()
        if failure is None:
            self.core.committed(batch)
            self._gather_until = time.monotonic() + max(GATHER_S, 2 * PAUSE_FRACTION * seconds)
            if self.core.services.journal.required and PAUSE_FRACTION * seconds > GATHER_S:
                self._pause_until = time.monotonic() + PAUSE_FRACTION * seconds
            for listener in self.commit_listeners if batch.sync else ():
                listener(seconds)
        else:
            self.core.commit_failed(batch, str(failure))
        self._run_after_commit()

    def _run_after_commit(self) -> None:
        callbacks, self.after_commit = self.after_commit, []
        for callback in callbacks:
            callback()
