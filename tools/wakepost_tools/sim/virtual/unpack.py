"""Hosts the real unpacker in virtual time, beside the cloud's broker, in a process that can be killed."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from random import Random

from wakepost_gateway.client.connection import ClientConnection
from wakepost_gateway.config.bridge import LinkSettings
from wakepost_gateway.services import Services
from wakepost_gateway.store.database import Database
from wakepost_tools.sim.virtual.network import Endpoint, PathModel, endpoint_pair
from wakepost_tools.sim.virtual.scheduler import Scheduler
from wakepost_tools.sim.virtual.server import Machine
from wakepost_tools.unpack.sites import SiteFilters
from wakepost_tools.unpack.unpacker import Unpacker

DELAY_S = 0.001  # To the broker, one way.


class MemoryStore:
    """The unpacker's `PackStore`."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()

    def has_seen(self, key: bytes) -> bool:
        return key in self._seen

    def mark_seen(self, keys: list[bytes]) -> None:
        self._seen.update(keys)

    def save_refused(self, payload: bytes) -> str:
        return "is not kept"


class UnpackTransport:
    billed_bytes = 0

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    def write(self, data: bytes) -> None:
        self._endpoint.write(data)

    def close(self) -> None:
        self._endpoint.close()


class VirtualUnpack:
    def __init__(
        self,
        scheduler: Scheduler,
        random: Random,
        accept: Callable[[Endpoint], None],
        sites: Sequence[str],
        group: str | None = None,
    ) -> None:
        """`accept` gives the broker its end of a new connection."""
        self.scheduler = scheduler
        self._machine = Machine(scheduler, random)
        self._accept = accept
        self._sites = SiteFilters(sites)
        self._group = group
        self._client_id = "unpack" if group is None else f"unpack-{self._machine.boot_id}"
        self._endpoint: Endpoint | None = None
        self._timer_at = math.inf
        self.store = MemoryStore()
        self._kills = 0  # It stays down until each kill has had its restart.
        self._start()

    def kill(self, lose_state: bool = False) -> None:
        if self._endpoint is not None:
            self._endpoint.close()
        self._kills, self._timer_at = self._kills + 1, math.inf
        if lose_state:
            self.store = MemoryStore()

    def restart(self) -> None:
        self._kills -= 1
        if not self._kills:
            self._start()

    def _start(self) -> None:
        self._services = services = Services(self._machine, Database())
        settings = LinkSettings(urls=["mqtt://cloud.invalid"], client_id=self._client_id)
        self.unpacker = Unpacker(services, settings, self._sites, self._group, self.store)
        self._turn(self.unpacker.reconnector.start, self._open)

    def _open(self, connection: ClientConnection) -> UnpackTransport:
        near, far = endpoint_pair(PathModel(self.scheduler, DELAY_S))
        near.on_data = partial(self._turn, connection.receive)
        near.on_peer_close = partial(self._turn, connection.lost, "the connection was closed")
        self._endpoint = near
        self._accept(far)
        self.scheduler.at(self.scheduler.now + DELAY_S, self._connected, near, connection)
        return UnpackTransport(near)

    def _connected(self, near: Endpoint, connection: ClientConnection) -> None:
        if not near.closed:
            self._turn(connection.connected)

    def _turn(self, action: Callable[..., object], *arguments: object) -> None:
        services = self._services
        services.clock.advance()
        action(*arguments)
        while services.timers.next_at <= services.clock.now or services.flush_queue.active:
            services.timers.run(services.clock.now)
            services.flush_queue.flush(0)
        if (
            at := self.scheduler.now + services.timers.next_at - services.clock.now + DELAY_S
        ) < self._timer_at:
            self._timer_at = at
            self.scheduler.at(at, self._on_timer, at)

    def _on_timer(self, at: float) -> None:
        if at == self._timer_at:
            self._timer_at = math.inf
            self._turn(lambda: None)
