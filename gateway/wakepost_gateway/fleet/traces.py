"""The last that was heard from each device, of all that the broker does not retain.

This runs for every reading, so it keeps payloads unparsed, and saves them only now and then. A crash may
therefore bring back an older reading, with its true age. Alarms are saved at once.
"""

from wakepost_gateway.broker.broker import Broker
from wakepost_gateway.fleet.history import History
from wakepost_gateway.fleet.payloads import read_alarm
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.store.records import Codec, Record

LONGEST_READING = 2048
MOST_ALARMS = 64
HISTORY_BYTES = 32_000_000  # For the whole fleet, in equal shares.
LARGEST_SHARE = 32_000
SAVE_AFTER_S = 300
SAVED_A_TURN = 2000
NEXT_TURN_S = 0.01


class Trace(Record):
    """`fleet/trace/DEVICE`"""

    heard_at: float = 0.0
    telemetry: bytes = b""
    telemetry_at: float = 0.0
    count: bytes = b""
    diagnostics: bytes = b""
    diagnostics_at: float = 0.0
    state_at: float = 0.0
    alarms: dict[str, str] | None = None  # The levels reported since the last `state`.


_TRACE = Codec(Trace)
_KEY = "fleet/trace/"


class Traces:
    def __init__(self, broker: Broker) -> None:
        self._clock, self._journal = broker.runtime.clock, broker.runtime.journal
        self._most = broker.limits.sessions
        self._name_at = len(broker.types.site) + 1
        self.by_device = {key[len(_KEY) :]: _TRACE.decode(data) for key, data in self._journal.scan(_KEY)}
        self.histories: dict[str, History] = {}
        self._buffer_bytes = 0
        self._unsaved: dict[str, Trace] = {}
        self._saving: list[str] = []  # What is left of the round that is under way.
        self._timer = broker.runtime.timers.new(self._save_some)
        for kind, watcher in [
            ("telemetry", self._on_telemetry),
            ("count", self._on_count),
            ("diagnostics", self._on_diagnostics),
            ("state", self._on_state),
            ("alarm", self._on_alarm),
        ]:
            broker.watch(f"{broker.types.site}/+/{kind}", watcher)

    def forget(self, name: str) -> None:
        self.histories.pop(name, None)
        self._unsaved.pop(name, None)
        if self.by_device.pop(name, None) is not None:
            self._journal.delete(_KEY + name)

    def save(self) -> None:
        for name in list(self._unsaved):
            self._save(name)

    def _on_telemetry(self, message: Message) -> None:
        name, payload = message.topic[self._name_at : -len("/telemetry")], message.payload
        if 0 < len(payload) <= LONGEST_READING and (trace := self._hear(name)) is not None:
            trace.telemetry, trace.telemetry_at = payload, trace.heard_at
            (self.histories.get(name) or self._begin(name)).add(trace.heard_at, payload, self._buffer_bytes)

    def _on_count(self, message: Message) -> None:
        name, payload = self._name(message), message.payload
        if 0 < len(payload) <= LONGEST_READING and (trace := self._hear(name)) is not None:
            trace.count = payload
            (self.histories.get(name) or self._begin(name)).add(trace.heard_at, payload, self._buffer_bytes)

    def _on_diagnostics(self, message: Message) -> None:
        payload = message.payload
        if 0 < len(payload) <= LONGEST_READING and (trace := self._hear(self._name(message))) is not None:
            trace.diagnostics, trace.diagnostics_at = payload, trace.heard_at

    def _on_state(self, message: Message) -> None:
        name = self._name(message)
        if message.payload and (trace := self._hear(name)) is not None:
            trace.state_at = trace.heard_at
            if trace.alarms:
                trace.alarms = None
                self._save(name)

    def _on_alarm(self, message: Message) -> None:
        name, alarm = self._name(message), read_alarm(message.payload)
        if alarm is not None and (trace := self._hear(name)) is not None:
            alarms = {**(trace.alarms or {}), alarm.field: alarm.level}
            trace.alarms = dict(list(alarms.items())[-MOST_ALARMS:])
            self._save(name)

    def _name(self, message: Message) -> str:
        return message.topic[self._name_at : message.topic.rindex("/")]

    def _hear(self, name: str) -> Trace | None:
        trace = self._unsaved.get(name)
        if trace is None:
            if not name or (name not in self.by_device and len(self.by_device) >= self._most):
                return None
            self._timer.set(min(self._timer.due_at, self._clock.now + SAVE_AFTER_S))
            trace = self._unsaved[name] = self.by_device.setdefault(name, Trace())
        trace.heard_at = self._clock.now
        return trace

    def _begin(self, name: str) -> History:
        history = self.histories[name] = History()
        self._buffer_bytes = min(LARGEST_SHARE, HISTORY_BYTES // len(self.histories)) // 2
        return history

    def _save(self, name: str) -> None:
        self._journal.put(_KEY + name, _TRACE.encode(self._unsaved.pop(name)))

    def _save_some(self) -> None:
        self._saving = self._saving or list(self._unsaved)
        for name in self._saving[-SAVED_A_TURN:]:
            if name in self._unsaved:
                self._save(name)
        del self._saving[-SAVED_A_TURN:]
        if self._saving or self._unsaved:
            self._timer.set(self._clock.now + (NEXT_TURN_S if self._saving else SAVE_AFTER_S))
