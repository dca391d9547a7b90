"""Hosts the gateway's real core in virtual time, on a machine that can crash."""

import gc
import math
from collections import deque
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Final

from wakepost_gateway.config.schema import Config
from wakepost_gateway.core import Core
from wakepost_gateway.store.accounts import Accounts
from wakepost_gateway.store.journal import Batch
from wakepost_tools.sim.virtual.disk import Disk
from wakepost_tools.sim.virtual.network import Endpoint
from wakepost_tools.sim.virtual.scheduler import Scheduler

MIN_SYNC_S: Final = 0.004  # The range for an SD card.
MAX_SYNC_S: Final = 0.03
WRITE_S: Final = 0.0005  # A commit without a sync.
TICK_S: Final = 0.001  # A timer fires this much late, as on a real event loop.
# With this many devices, a stopped core is freed at once. It takes about 7 kB for each.
LARGE_FLEET: Final = 1000


class Machine:
    """Implements the core's `Host`: the clocks, the boot identifier and randomness."""

    def __init__(self, scheduler: Scheduler, random: Random) -> None:
        self._scheduler = scheduler
        self.random = random
        self.memory_bytes = 4_000_000_000
        self.clock_trusted = True
        self.clock_error_s = 0.0
        self.boot()

    def boot(self) -> None:
        self.boot_id = self.random.randbytes(8).hex()
        self.booted_at = self._scheduler.now

    def monotonic(self) -> float:
        return self._scheduler.now - self.booted_at

    def unix_time(self) -> float | None:
        return (
            self._scheduler.epoch + self._scheduler.now + self.clock_error_s if self.clock_trusted else None
        )

    def check_password(self, hashed: str, password: bytes, done: Callable[[bool], None]) -> None:
        raise AssertionError("only users have passwords, and a simulated site has none")


class Server:
    """Drives a `Core` from the scheduler. The simulated gateway is one, and the simulated cloud is another."""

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
        self.started_at = 0.0
        self.powered = True
        self.endpoints: dict[Endpoint, None] = {}  # Its open connections, as an ordered set.
        self._timer_at = math.inf
        self._committing: Batch | None = None
        self._pending_faults: deque[Callable[[], None]] = deque()
        self._turns_until_fault = 0

    def start(self) -> Core:
        if not self.powered:
            self.powered = True
            self.machine.boot()
        self.started_at = self._scheduler.now
        core = self.core = Core(self._config, self._accounts, self.machine, self.disk.database)
        self.turn()
        return core

    def stop(self, power_cut: bool) -> None:
        """Kills the process, or cuts the power. A commit that is under way may or may not reach the disk."""
        if self._committing is not None and self._random.random() < 0.5:
            self.disk.write(self._committing)
        if power_cut:
            self.powered = False
            self.disk.lose_power(self._random.randint(0, self.disk.unsynced))
        for endpoint in list(self.endpoints):
            if not power_cut:  # The system closes a dead process's sockets.
                endpoint.send_fin()
            endpoint.close_silently()
        self.core, self._committing, self._timer_at = None, None, math.inf
        gc.unfreeze()  # A run freezes its site, with the first core, which is now garbage.
        if len(self._accounts.devices) >= LARGE_FLEET:
            gc.collect()

    def accept(self, endpoint: Endpoint, address: str) -> None:
        connection = self._begin_turn().broker.new_connection(endpoint, address, not self._accounts.devices)
        self.attach(endpoint, connection.receive, connection.lost)

    def attach(self, endpoint: Endpoint, receive: Callable[[bytes], None], lost: Callable[[], None]) -> None:
        """Passes an endpoint's data to `receive` and its closing to `lost`, each in a turn of the core."""
        endpoint.on_data, endpoint.on_peer_close = partial(self.turn, receive), partial(self.turn, lost)
        endpoint.on_closed = partial(self.endpoints.pop, endpoint)
        self.endpoints[endpoint] = None

    def inject_when_busy(self, fault: Callable[[], None]) -> None:
        """Runs `fault` a few turns from now. At a random time it would nearly always find the core idle."""
        self._pending_faults.append(fault)
        self._turns_until_fault = self._turns_until_fault or self._random.randint(1, 12)

    def turn(self, action: Callable[..., object] | None = None, *arguments: object) -> None:
        """Takes one turn of the core around `action`."""
        core = self._begin_turn()
        if action is not None:
            action(*arguments)
        self._end_turn(core)

    def _begin_turn(self) -> Core:
        assert self.core is not None
        self.core.begin_turn()
        return self.core

    def _end_turn(self, core: Core) -> None:
        """Also schedules the commit and the timer that follow from the turn."""
        scheduler = self._scheduler
        if (batch := core.end_turn()) is not None:
            self._committing = batch
            seconds = (
                MIN_SYNC_S + (MAX_SYNC_S - MIN_SYNC_S) * self._random.random() if batch.sync else WRITE_S
            )
            scheduler.at(scheduler.now + seconds, self._finish_commit, batch)
        if (deadline := core.deadline + self.machine.booted_at) + TICK_S < self._timer_at:
            self._timer_at = max(deadline, scheduler.now) + TICK_S
            scheduler.at(self._timer_at, self._on_timer)
        if self._pending_faults:
            self._count_down_to_fault()

    def _on_timer(self) -> None:
        if self._timer_at <= self._scheduler.now:
            self._timer_at = math.inf
            self.turn()

    def _finish_commit(self, batch: Batch) -> None:
        if batch is self._committing and self.core is not None:
            self._committing = None
            is_written, core = self.disk.write(batch), self._begin_turn()
            if is_written:
                core.committed(batch)
            else:
                core.commit_failed(batch, "database or disk is full")
            self._end_turn(core)

    def _count_down_to_fault(self) -> None:
        self._turns_until_fault -= 1
        if self._turns_until_fault <= 0:
            self._scheduler.at(self._scheduler.now, self._pending_faults.popleft())
            self._turns_until_fault = self._random.randint(1, 12)
