"""A host for the gateway's real core and real store: a machine that can crash, and a disk that can fill."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from random import Random

from wakepost_gateway.config.schema import Config
from wakepost_gateway.core import Core
from wakepost_gateway.store.accounts import Accounts
from wakepost_gateway.store.database import Database
from wakepost_gateway.store.journal import Batch, Changes
from wakepost_tools.sim.virtual.network import End
from wakepost_tools.sim.virtual.scheduler import Scheduler

SYNC_S = (0.004, 0.03)  # An SD card.
WRITE_S = 0.0005
TICK_S = 0.001  # A timer rings no sooner than this, as on a real event loop.
UNSYNCED_BATCHES = 16  # The most that a power cut takes back.


class Machine:
    """The core's `Host`."""

    def __init__(self, scheduler: Scheduler, random: Random) -> None:
        self._scheduler = scheduler
        self.random = random
        self.knows_time = True
        self.clock_error_s = 0.0
        self.boot()

    def boot(self) -> None:
        self.boot_id = self.random.randbytes(8).hex()
        self.booted_at = self._scheduler.now

    def monotonic(self) -> float:
        return self._scheduler.now - self.booted_at

    def unix_time(self) -> float | None:
        return self._scheduler.epoch + self._scheduler.now + self.clock_error_s if self.knows_time else None

    def check_password(self, hashed: str, password: bytes, done: Callable[[bool], None]) -> None:
        raise AssertionError("only users have passwords, and a simulated site has none")


class Disk:
    def __init__(self, fragile: bool) -> None:
        """Only a `fragile` one is ready for a power cut, which costs time at each commit."""
        self.database = Database()
        self.full = 0  # How many faults now say so.
        self._undo: deque[Changes] = deque(maxlen=UNSYNCED_BATCHES if fragile else 0)

    def write(self, batch: Batch) -> bool:
        if self.full:
            return False
        if batch.sync:
            self._undo.clear()
        elif self._undo.maxlen:
            self._undo.append({key: self.database.get(key) for key in batch.changes})
        self.database.commit(batch)
        return True

    def lose_power(self, random: Random) -> None:
        for _ in range(random.randint(0, len(self._undo))):
            self.database.commit(Batch(0, self._undo.pop(), True))
        self._undo.clear()


class Server:
    def __init__(
        self, scheduler: Scheduler, config: Config, accounts: Accounts, disk: Disk, random: Random
    ) -> None:
        self._scheduler = scheduler
        self._config = config
        self._accounts = accounts
        self._random = random
        self.machine = Machine(scheduler, random)
        self.disk = disk
        self.core: Core | None = None
        self.powered = True
        self.ends: dict[End, None] = {}  # Its open sockets.
        self._alarm_at = math.inf
        self._writing: Batch | None = None
        self._ambushes: deque[Callable[[], None]] = deque()
        self._turns_to_ambush = 0

    def start(self) -> Core:
        if not self.powered:
            self.powered = True
            self.machine.boot()
        core = self.core = Core(self._config, self._accounts, self.machine, self.disk.database)
        self.turn()
        return core

    def stop(self, power_cut: bool) -> None:
        """A commit that is under way may reach the disk, or may not."""
        if self._writing is not None and self._random.random() < 0.5:
            self.disk.write(self._writing)
        if power_cut:
            self.powered = False
            self.disk.lose_power(self._random)
        for end in list(self.ends):
            if not power_cut:  # The system closes a dead process's sockets.
                end.hang_up()
            end.vanish()
        self.core, self._writing, self._alarm_at = None, None, math.inf

    def accept(self, end: End, address: str) -> None:
        assert self.core is not None
        self.core.begin_turn()
        connection = self.core.broker.new_connection(end, address, not self._accounts.devices)
        self.attach(end, connection.receive, connection.lost)

    def attach(self, end: End, receive: Callable[[bytes], None], lost: Callable[[], None]) -> None:
        end.on_data, end.on_close = partial(self.turn, receive), partial(self.turn, lost)
        end.on_gone = partial(self.ends.pop, end)
        self.ends[end] = None

    def ambush(self, fault: Callable[[], None]) -> None:
        """Lets a fault loose some turns from now. At a random moment it would nearly always find the core idle."""
        self._ambushes.append(fault)
        self._turns_to_ambush = self._turns_to_ambush or self._random.randint(1, 12)

    def turn(self, action: Callable[..., object] | None = None, *arguments: object) -> None:
        core, scheduler = self.core, self._scheduler
        assert core is not None
        core.begin_turn()
        if action is not None:
            action(*arguments)
        if (batch := core.end_turn()) is not None:
            self._writing = batch
            seconds = self._random.uniform(*SYNC_S) if batch.sync else WRITE_S
            scheduler.at(scheduler.now + seconds, self._written, batch)
        if (deadline := core.deadline + self.machine.booted_at) + TICK_S < self._alarm_at:
            self._alarm_at = max(deadline, scheduler.now) + TICK_S
            scheduler.at(self._alarm_at, self._ring, core)
        if self._ambushes:
            self._count_down()

    def _ring(self, core: Core) -> None:
        if core is self.core and self._alarm_at <= self._scheduler.now:
            self._alarm_at = math.inf
            self.turn()

    def _written(self, batch: Batch) -> None:
        if batch is self._writing and self.core is not None:
            self._writing = None
            if self.disk.write(batch):
                self.turn(self.core.committed, batch)
            else:
                self.turn(self.core.commit_failed, batch, "database or disk is full")

    def _count_down(self) -> None:
        self._turns_to_ambush -= 1
        if self._turns_to_ambush <= 0:
            self._scheduler.at(self._scheduler.now, self._ambushes.popleft())
            self._turns_to_ambush = self._random.randint(1, 12)
