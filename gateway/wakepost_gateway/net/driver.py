"""Runs the core's turns on the event loop, and its commits on a thread, so that the next batch gathers meanwhile."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from wakepost_gateway.core import Core
from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt.packets import NEVER
from wakepost_gateway.store.database import Database
from wakepost_gateway.store.folder import is_damage
from wakepost_gateway.store.journal import Batch

# A commit costs much the same whatever it holds. So, straight after one, the next waits a little for company:
# while input keeps coming, for up to `GATHER_S`. On a slow disk with clients queued, it also rests for a share
# of the last commit's time, so that those who were just answered can come back, and gathers for twice that.
GATHER_S = 0.003
REST_SHARE = 0.15


class Driver:
    def __init__(self, core: Core, database: Database) -> None:
        self.core = core
        self._database = database
        self._loop = asyncio.get_running_loop()
        self._in_turn = False
        self._busy = False
        self._gather_until = self._rest_until = 0.0
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = NEVER
        self._batches: SimpleQueue[Batch | None] = SimpleQueue()
        self._committer = threading.Thread(target=self._commit_batches, name="commit", daemon=True)
        self._committer.start()
        self.after_commit: list[Callable[[], object]] = []  # Each is called once, when the next commit ends.
        self.commit_listeners: list[
            Callable[[float], None]
        ] = []  # Told the seconds that each synced commit took.
        self.crashed: asyncio.Future[BaseException] = self._loop.create_future()

    def turn(self) -> None:
        """Call before touching the core, with no `await` between. The turn ends with this pass of the loop."""
        self._busy = True
        if not self._in_turn:
            self._begin_turn()

    async def durable(self) -> None:
        """Returns when all that has been done to the core is on disk."""
        self.turn()
        journal = self.core.services.journal
        batch = journal.require()
        while journal.committed < batch:
            ended = asyncio.Event()
            self.after_commit.append(ended.set)
            await ended.wait()
            if journal.failure:
                raise UserError(f"The gateway cannot write to its disk: {journal.failure}.")

    def crash(self, error: BaseException) -> None:
        """The core's state can no longer be trusted, so none of it may reach the disk or a client."""
        if not self.crashed.done():
            self.crashed.set_result(error)

    def stop(self) -> None:
        self.crashed.cancel()
        if self._alarm is not None:
            self._alarm.cancel()
        self._batches.put(None)
        self._committer.join()

    def _begin_turn(self) -> None:
        self._in_turn = True
        self.core.begin_turn()
        self._loop.call_soon(self._end_turn)

    def _end_turn(self) -> None:
        now, services = time.monotonic(), self.core.services
        resting, gathering = now < self._rest_until, self._busy and now < self._gather_until
        self._in_turn = self._busy = False
        if self.crashed.done():
            return
        try:
            batch = self.core.end_turn(may_commit=not (resting or gathering))
        except Exception as error:
            self.crash(error)
            return
        if batch is not None:
            self._batches.put(batch)
            self._gather_until = 0.0
        if services.flush_queue.active or (gathering and not resting and services.journal.required):
            self._begin_turn()
        elif (deadline := min(self.core.deadline, self._rest_until if resting else NEVER)) < self._alarm_at:
            if self._alarm is not None:
                self._alarm.cancel()
            # uvloop counts in whole milliseconds, and would ring just before the deadline.
            self._alarm = self._loop.call_later(deadline - now + 0.001, self._ring)
            self._alarm_at = deadline

    def _ring(self) -> None:
        self._alarm, self._alarm_at = None, NEVER
        self.turn()

    def _commit_batches(self) -> None:
        while batch := self._batches.get():
            started, failure = time.monotonic(), None
            try:
                self._database.commit(batch)
            except Exception as error:
                failure = error
            self._loop.call_soon_threadsafe(self._commit_ended, batch, failure, time.monotonic() - started)

    def _commit_ended(self, batch: Batch, failure: Exception | None, seconds: float) -> None:
        self.turn()
        if failure is None:
            self.core.committed(batch)
            self._gather_until = time.monotonic() + max(GATHER_S, 2 * REST_SHARE * seconds)
            if self.core.services.journal.required and REST_SHARE * seconds > GATHER_S:
                self._rest_until = time.monotonic() + REST_SHARE * seconds
            for listener in self.commit_listeners if batch.sync else ():
                listener(seconds)
        else:
            self.core.commit_failed(batch, str(failure))
            if is_damage(failure) or not isinstance(failure, sqlite3.Error):
                self.crash(failure)
        callbacks, self.after_commit = self.after_commit, []
        for callback in callbacks:
            callback()
