"""What the broker and the bridge both run on. None of it does I/O of its own."""

from wakepost_gateway.delivery.channel import Outlet
from wakepost_gateway.delivery.log import Log
from wakepost_gateway.runtime.clock import Clock
from wakepost_gateway.runtime.events import Events
from wakepost_gateway.runtime.host import Host
from wakepost_gateway.runtime.timers import Timers
from wakepost_gateway.store.journal import Journal, Shelf


class Runtime:
    def __init__(self, host: Host, shelf: Shelf) -> None:
        self.host = host
        self.journal = Journal(shelf)
        self.clock = Clock(host, self.journal)
        self.timers = Timers()
        self.log = Log(self.journal, self.clock, self.timers)
        self.outlet = Outlet()
        self.events = Events(self.clock)
        self.published = 0  # PUBLISH packets sent.
