"""One connection to the broker: all that waits goes up, and config and commands come down."""

from wakepost_node import const
from wakepost_node.mqtt import properties
from wakepost_node.mqtt.codec import MQTTError
from wakepost_node.payload import encode
from wakepost_node.reporting import clock
from wakepost_node.reporting.outbox import Outbox
from wakepost_node.reporting.session import Session
from wakepost_node.reporting.state import diagnostics, state
from wakepost_node.storage.rtc_state import COMMANDS, CONFIG, EVERYTHING, ONLINE, STATE

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.device import Device

_DAY_S = const(86400)
_WITH_WILL = const(0x04)
_PIN_POLL_MS = const(250)


class Report:
    def __init__(self, device: "Device", deadline_ms: int) -> None:
        self._device = device
        self._deadline_ms = deadline_ms
        self._kept = device.settings.mode == "connected"
        self._interval_s: int = device.config["interval_s"]
        self._will_delay_s = device.settings.keep_alive_s if self._kept else 3 * self._interval_s + 10
        self.session = Session(device)
        self._outbox = Outbox(device, self.session)
        self._asked = 0  # which of the things owed have been asked for on this connection
        self._unsettled: dict[int, int] = {}  # those not yet granted, by packet identifier
        self._more_may_come = False
        # A CONNACK that never came may have said that the session was gone.
        self._session_in_doubt = device.memory.unsure

    async def run(self) -> None:
        """Ends when all is said, or for a kept connection when it needs making again."""
        device = self._device
        await device.board.link.open(self.session.timeout_ms)
        try:
            self._connect()
            await self._converse()
        except MQTTError:
            self._take_results()  # those that came just ahead of a DISCONNECT
            raise
        finally:
            device.memory.limits = self.session.limits
            for owed in self._unsettled.values():
                device.memory.owed |= owed
        await self._leave()
        if self._outbox.refusal:
            raise MQTTError(self._outbox.refusal)

    def _connect(self) -> None:
        device, session = self._device, self.session
        settings, memory = device.settings, device.memory
        if self._session_in_doubt:
            memory.owed = EVERYTHING
        memory.unsure = True
        memory.agreed_s = device.interval_s()  # the broker may get this CONNECT, or may not
        self._check_presence()
        qos, retain, _ = settings.types["status"]
        delay = None if settings.cautious else {properties.WILL_DELAY: self._will_delay_s}
        early = not settings.cautious and session.limits[0] > 0
        session.connect(
            session.clean_start,
            settings.keep_alive_s,
            settings.user.encode() if settings.user else None,
            settings.secret.encode() if settings.secret else None,
            (settings.prefix + b"status", b'{"online":false}', qos, retain, delay),
            {properties.SESSION_EXPIRY: max(10 * self._interval_s, 7 * _DAY_S)},
            early,
        )
        # The time in CONNACK is worth a round trip to readings that have none, or that have waited long.
        if early and not any(memory.stored) and (clock.known(device) or not memory.failures):
            self._queue()
            if not session.queue:
                self._ask_if_that_is_all()

    async def _converse(self) -> None:
        device, session = self._device, self.session
        while True:
            greeted = session.connack is not None
            message = await session.poll(device.board.link, self._wait_ms())
            if session.connack is None:
                continue
            if not greeted:
                self._on_connack()
            self._take_results()
            if message:
                from wakepost_node.reporting.commands import receive

                self._more_may_come = True
                await receive(device, session, message)
            if self._kept:
                await device.do_what_is_due()
            self._queue()
            while not session.idle() and self._outbox.unacknowledged:
                await self._flush_unacknowledged()
            if session.idle() and self._finished():
                return

    async def _flush_unacknowledged(self) -> None:
        """QoS 0 is finished once it is written, and waiting for an answer to it would be waiting for ever."""
        self._outbox.unacknowledged = False
        await self.session.flush(self._device.board.link)
        self._take_results()
        self._queue()

    def _wait_ms(self) -> int:
        board, memory = self._device.board, self._device.memory
        if not self._kept:
            left_ms = self._deadline_ms - board.ticks_ms()
            if left_ms <= 0:
                raise OSError("the wake ran out of time")
            return left_ms
        due_ms = max(min(memory.sample_at, memory.report_at) - board.time_ms(), 0)
        if self.session.connack is None:
            return self.session.timeout_ms
        return min(due_ms, _PIN_POLL_MS) if self._device.settings.watched else due_ms

    def _on_connack(self) -> None:
        device, session = self._device, self.session
        memory = device.memory
        memory.unsure = memory.rejected = False
        memory.agreed_s = self._interval_s
        self._check_presence()
        memory.safe_until = 0
        self._take_time()
        if not session.session_present:
            memory.owed = EVERYTHING
        memory.owed &= ~self._asked
        # Our gateway passes a message on at PUBLISH. Mosquitto holds it until PUBREL, loses it with
        # the session, and answers that PUBREL with success all the same.
        if self._session_in_doubt and not device.notes.gateway:
            session.publish_released_again()
        session.checkpoint()

    def _take_time(self) -> None:
        device = self._device
        for name, value in (self.session.connack or {}).get(properties.USER, ()):
            if name == b"time" and value.isdigit() and len(value) <= 10:
                clock.synchronise(device, int(value) * 1000 + 500)
                if not device.notes.gateway:
                    device.notes.gateway = True
                    device.notes.save()

    def _check_presence(self) -> None:
        if self._device.board.time_ms() >= self._device.memory.safe_until:
            self._device.memory.owed |= ONLINE

    def _queue(self) -> None:
        """In order of urgency."""
        device, outbox = self._device, self._outbox
        memory = device.memory
        outbox.send(device.alarms)
        outbox.send_replies()
        now_ms = device.board.time_ms()
        if not memory.state_at - _DAY_S * 1000 <= now_ms < memory.state_at:
            memory.state_at = now_ms + _DAY_S * 1000
            memory.owed |= STATE
        if memory.owed:
            self._pay_what_is_owed()
        if device.report_due and device.config["diagnostics"] and not self.session.is_sending("diagnostics"):
            outbox.publish("diagnostics", encode(diagnostics(device)).encode())
        device.report_due = False
        outbox.send(device.counts)
        outbox.send(device.telemetry)

    def _pay_what_is_owed(self) -> None:
        device = self._device
        memory, settings = device.memory, device.settings
        for owed, kind in ((ONLINE, "status"), (CONFIG, "config"), (COMMANDS, "command"), (STATE, "state")):
            if not memory.owed & owed or owed in self._unsettled.values() or self.session.is_sending(kind):
                continue
            memory.owed &= ~owed
            self._asked |= owed
            if owed == ONLINE:
                packet_id = self._outbox.publish(kind, b'{"online":true}')
            elif owed == STATE:
                memory.battery_mv = int((device.battery_v or 0) * 1000)
                packet_id = self._outbox.publish(kind, encode(state(device)).encode())
            else:
                qos = min(settings.types[kind][0], self.session.limits[1])
                options = qos | (properties.NO_RETAINED if owed == COMMANDS else 0)
                packet_id = self.session.subscribe(settings.prefix + kind.encode(), options)
                self._more_may_come = True
            self._unsettled[packet_id] = owed

    def _take_results(self) -> None:
        results = self.session.results
        if not results:
            return
        for packet_id, reason in results:
            if packet_id not in self._unsettled:
                self._outbox.on_result(packet_id, reason)
            elif reason < 0x80:
                del self._unsettled[packet_id]
            else:  # it stays owed, for the next connection
                self._device.complain("the broker refused status, state or a subscription: 0x%02X" % reason)
        results.clear()
        self._outbox.release()
        self.session.checkpoint()

    def _finished(self) -> bool:
        """Asked when the broker has answered everything."""
        device, session = self._device, self.session
        if not self._outbox.refusal:
            device.memory.failures = device.memory.retry_at = 0
        if self._kept:
            return bool(
                device.restart or self._outbox.refusal or device.config["interval_s"] != self._interval_s
            )
        # Queued commands come ahead of any answer, but each that we acknowledge may free another.
        if self._more_may_come or session.owes_acknowledgement() or not self._outbox.acknowledged:
            self._ask_if_that_is_all()
            return False
        return True

    def _ask_if_that_is_all(self) -> None:
        self._more_may_come = False
        self._outbox.acknowledged = True
        self.session.ping()

    async def _leave(self) -> None:
        device, session = self._device, self.session
        board = device.board
        if not device.settings.cautious:
            session.disconnect(_WITH_WILL)
            await session.flush(board.link)
            # A fifth is kept back for a slow clock, and for the time that DISCONNECT takes.
            device.memory.safe_until = board.time_ms() + self._will_delay_s * 800
            return
        # This will has no delay, so the radio stays on until the broker closes. That may also be a crash,
        # after which it publishes the will, so `safe_until` stays unset and each connection says "online".
        session.disconnect()
        await session.flush(board.link)
        try:
            await board.link.readinto(memoryview(bytearray(64)), session.timeout_ms)
        except OSError:
            pass
