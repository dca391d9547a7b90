"""Durable queues that share one log, against a model, through failed commits, folds and crashes."""

from copy import deepcopy
from dataclasses import dataclass, field

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from host_tests.support.gateway.rig import Machine
from wakepost_gateway.delivery.queue import Delivery
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.services import Services
from wakepost_gateway.store.database import Database
from wakepost_gateway.store.records import PENDING_DELETES, REFCOUNT

NAMES = ["a", "a/0", "b"]
NAME = st.sampled_from(NAMES)


@dataclass
class Model:
    waiting: list = field(default_factory=list)
    open: dict = field(default_factory=dict)  # Each topic, and whether it is released.
    unloaded: dict = field(default_factory=dict)  # The same for those that were open, and wait again.


class Queues(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.machine, self.database = Machine(), Database()
        self.on_disk = {name: Model() for name in NAMES}
        self.serial = 0
        self.crash()

    @rule()
    def crash(self):
        self.services = Services(self.machine, self.database, 50_000)  # So that the cache is often emptied.
        self.journal, self.log = self.services.journal, self.services.log
        self.queues = {name: self.log.queue(name) for name in NAMES}
        self.models = deepcopy(self.on_disk)

    @rule(
        names=st.lists(NAME, min_size=1, unique=True),
        count=st.integers(1, 4),
        size=st.sampled_from([1, 40_000]),
    )
    def append(self, names, count, size):
        for _ in range(count):
            self.serial += 1
            message = Message(str(self.serial), bytes(size), 2)
            for name in names:
                self.queues[name].append(Delivery(message, 2))
                self.models[name].waiting.append(message.topic)

    @rule(name=NAME, count=st.integers(1, 5))
    def take(self, name, count):
        model = self.models[name]
        for topic in model.waiting[:count]:
            delivery = self.queues[name].take()
            assert delivery.message.topic == topic
            assert (delivery.position < self.queues[name].resend_end) == (topic in model.unloaded)
            model.open[model.waiting.pop(0)] = model.unloaded.pop(topic, False)

    @rule(name=NAME)
    def unload(self, name):
        model = self.models[name]
        self.queues[name].unload()
        self.models[name] = Model([*model.open, *model.waiting], {}, model.unloaded | model.open)

    @rule(name=NAME, first=st.integers(0, 2), count=st.integers(1, 5), only_release=st.booleans())
    def acknowledge(self, name, first, count, only_release):
        queue, model = self.queues[name], self.models[name]
        for delivery in list(queue.open.values())[first : first + count]:
            if only_release:
                delivery.released = model.open[delivery.message.topic] = True
                queue.changed()
            else:
                queue.settle(delivery)
                del model.open[delivery.message.topic]

    @rule(name=NAME)
    def discard_and_recreate(self, name):
        self.queues[name].discard()
        self.queues[name], self.models[name] = self.log.queue(name), Model()

    @rule()
    def run_timers(self):
        """Timers free the pages of discarded queues."""
        self.machine.pass_time(1)
        self.services.clock.advance()
        self.services.timers.run(self.services.clock.now)

    @precondition(lambda self: self.journal.sealed is None)
    @rule()
    def seal(self):
        self.journal.seal()
        self.sealed = deepcopy(self.models)

    @precondition(lambda self: self.journal.sealed is not None)
    @rule()
    def fail_commit(self):
        self.journal.retract(self.journal.sealed, "full")

    @rule(fold=st.booleans())
    def commit(self, fold):
        if self.journal.sealed is None:
            self.seal()
        self.database.commit(self.journal.sealed)
        self.journal.confirm(self.journal.sealed)
        self.on_disk = self.sealed
        if fold:
            self.database.fold()

    @invariant()
    def each_queue_matches_its_model(self):
        for name, queue in self.queues.items():
            assert queue.waiting == len(self.models[name].waiting)
            found = [(each.message.topic, each.released) for each in queue.open.values()]
            assert found == list(self.models[name].open.items())

    def teardown(self):
        """All that is left can be read after a restart, and once it is settled nothing of it stays on disk."""
        self.commit(False)
        self.commit(False)
        self.crash()
        for name in NAMES:
            self.take(name, self.serial)
            self.acknowledge(name, 0, self.serial, False)
            assert self.queues[name].size == 0
        self.run_timers()
        self.commit(False)
        assert [
            key
            for prefix in ("page/", "segment/", REFCOUNT.prefix, PENDING_DELETES.prefix)
            for key, _ in self.database.scan(prefix)
        ] == []
        assert self.log.size == self.services.memory.sessions == 0


TestQueues = Queues.TestCase
TestQueues.settings = settings(max_examples=120, stateful_step_count=40)
