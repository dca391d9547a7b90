"""The gateway without its I/O: the broker, the bridge and the fleet's status, and the decision of when to commit.

A host (the real gateway, the simulator or a test) drives the core in *turns*. It calls `begin_turn`, passes in any
bytes that have arrived, and calls `end_turn`. If that returns a batch, the host writes it to the database, and calls
`committed` or `commit_failed` in a later turn. If nothing arrives, the host runs a turn at `deadline`.
"""

from collections.abc import Callable
from functools import partial

from wakepost_gateway.bridge.bridge import Bridge
from wakepost_gateway.broker.auth.identity import CLOUD
from wakepost_gateway.broker.broker import Broker
from wakepost_gateway.config.schema import Config
from wakepost_gateway.fleet.fleet import Fleet
from wakepost_gateway.mqtt.packets import NEVER
from wakepost_gateway.runtime.host import Host
from wakepost_gateway.runtime.timers import SLACK_S
from wakepost_gateway.services import Services
from wakepost_gateway.store.accounts import Accounts
from wakepost_gateway.store.journal import Batch, StoreReader

# How long changes that nothing waits for are gathered. On a busy gateway they join a commit that is made anyway.
LAZY_COMMIT_S = 0.25
RETRY_COMMIT_S = 1.0


class Core:
    def __init__(self, config: Config, accounts: Accounts, host: Host, reader: StoreReader) -> None:
        self.config = config
        self.services = Services(host, reader, int(config.limits.memory or host.memory_bytes // 2))
        self.broker = Broker(self.services, config, accounts)
        self.bridge: Bridge | None = None
        if config.bridge is not None:
            publish = partial(self.broker.publish, identity=CLOUD)
            self.bridge = Bridge(
                self.services, config, self.broker.types, publish, self.broker.retained.matching
            )
            self.broker.publisher.uplink = self.bridge
            self.broker.queue_limits.spool_bytes = self.bridge.spool_bytes
        self.fleet = Fleet(self.broker, config.home_assistant)
        self.turn_listeners: list[Callable[[float], None]] = []  # Each is given the time as a turn begins.
        self._commit_at = NEVER

    @property
    def deadline(self) -> float:
        """When the next turn is due if nothing arrives, on the host's monotonic clock."""
        services = self.services
        at = (
            services.clock.now
            if services.flush_queue.active or services.memory.can_wake
            else min(services.timers.next_at, self._commit_at)
        )
        return services.clock.monotonic(at)

    def begin_turn(self) -> None:
        clock = self.services.clock
        clock.advance()
        for listener in self.turn_listeners:
            listener(clock.now)

    def end_turn(self, may_commit: bool = True) -> Batch | None:
        """Runs the timers that are due, writes the output that is ready, and returns a batch if one is due."""
        services = self.services
        journal, now = services.journal, services.clock.now
        services.disk_problems.update()
        services.timers.run(now)
        services.memory.wake()
        services.flush_queue.flush(journal.committed)
        self.broker.memory_guard.check()
        must_commit = services.memory.must_commit
        if journal.sealed is not None or not (must_commit or (journal.dirty and may_commit)):
            return None
        if self._commit_at == NEVER:
            self._commit_at = now + LAZY_COMMIT_S
        if ((journal.required or must_commit) and not journal.failure) or now + SLACK_S >= self._commit_at:
            self._commit_at = NEVER
            services.clock.save()
            services.memory.unsaved = 0
            return journal.seal()
        return None

    def shut_down(self) -> None:
        """Closes every connection and saves the fleet's state. The host then runs turns until all is committed."""
        self.broker.shut_down()
        if self.bridge is not None:
            self.bridge.shut_down()
        self.fleet.activity.save()

    def committed(self, batch: Batch) -> None:
        if self.services.journal.failure:
            self.services.events.emit("notice", "the disk can be written again")
        self.services.journal.confirm(batch)

    def commit_failed(self, batch: Batch, cause: str) -> None:
        services = self.services
        if not services.journal.failure:
            services.events.emit(
                "alert", f"cannot write to the disk, so durable messages are refused: {cause}"
            )
        services.journal.retract(batch, cause)
        services.flush_queue.close_waiting()
        self._commit_at = services.clock.now + RETRY_COMMIT_S
