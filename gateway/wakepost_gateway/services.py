"""The services that the broker and the bridge share. None of them does I/O of its own."""

from wakepost_gateway.delivery.channel import FlushQueue
from wakepost_gateway.delivery.log import Log
from wakepost_gateway.runtime.clock import Clock
from wakepost_gateway.runtime.disk_problems import DiskProblems
from wakepost_gateway.runtime.events import Events
from wakepost_gateway.runtime.host import Host
from wakepost_gateway.runtime.memory import UNLIMITED, MemoryBudget
from wakepost_gateway.runtime.problems import Problems
from wakepost_gateway.runtime.timers import Timers
from wakepost_gateway.store.journal import Journal, StoreReader


class Services:
    def __init__(self, host: Host, reader: StoreReader, memory_bytes: int = UNLIMITED) -> None:
        self.memory = MemoryBudget(memory_bytes)
        self.host = host
        self.journal = Journal(reader)
        self.clock = Clock(host, self.journal)
        self.timers = Timers()
        self.flush_queue = FlushQueue()
        self.events = Events(self.clock)
        self.problems = Problems(self.journal, self.clock, self.events)
        self.disk_problems = DiskProblems(reader, self.journal, self.problems)
        self.log = Log(self.journal, self.clock, self.timers, self.memory, self.problems)

    @property
    def published(self) -> int:
        """How many PUBLISH packets have been sent."""
        return self.flush_queue.published
