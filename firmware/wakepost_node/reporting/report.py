"""One connection to the broker: sends everything that waits, and receives config and commands."""

from wakepost_node import const
from wakepost_node.mqtt.codec import MQTTError
from wakepost_node.reporting import clock
from wakepost_node.reporting.outbox import Outbox
from wakepost_node.reporting.session import Session
from wakepost_node.storage.rtc_state import PENDING_ALL, PENDING_ONLINE, PENDING_STATE

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board
    from wakepost_node.mqtt.client import Message
    from wakepost_node.reporting.announcements import Announcements
    from wakepost_node.reporting.backoff import Backoff
    from wakepost_node.sensing.sampler import Sampler
    from wakepost_node.sensing.schedule import Schedule
    from wakepost_node.storage.store import Store

# As in `mqtt.properties`, which a routine wake does not load.
_SESSION_EXPIRY = const(0x11)
_WILL_DELAY = const(0x18)
_USER_PROPERTY = const(0x26)

_DAY_MS = const(86400000)
_WEEK_S = const(7 * 86400)
_DISCONNECT_WITH_WILL = const(0x04)
_PIN_POLL_MS = const(250)
_MAX_MEMORY_FAILURES = const(3)
_UPDATE_TOPIC = b"$SYS/update"

# A sleeping device must not disconnect while the broker still has messages for it. The broker sends those
# ahead of any response, so one response proves that they have all come. These are the states of that check:
_UNCHECKED = const(0)  # nothing has been sent that gets a response: a PUBLISH above QoS 0, or a ping, will do
_MORE_POSSIBLE = const(1)  # a subscription, or acknowledging a message, may release more: it takes a ping
_CHECKED = const(2)  # once everything sent has its response, the broker has nothing more


class Report:
    """Runs from CONNECT to DISCONNECT. A wake makes another if the report interval changes, or the clock is due."""

    def __init__(
        self,
        board: "Board",
        store: "Store",
        schedule: "Schedule",
        sampler: "Sampler",
        backoff: "Backoff",
        reboot_requested: bool,
    ) -> None:
        self._board = board
        self._store = store
        self._rtc = store.rtc
        self._schedule = schedule
        self._sampler = sampler
        self._backoff = backoff
        self._stay_connected = board.settings.mode == "connected"
        self._interval_s: int = store.flash_state.config["interval_s"]
        self._will_delay_s = (
            board.settings.keep_alive_s if self._stay_connected else 3 * self._interval_s + 10
        )
        self._state = _UNCHECKED
        self.connack_ms = 0  # the ticks at which CONNACK came
        self._clock_due_at = 0  # set at CONNACK, for a connection that is kept
        self._update_due = board.on_trial  # whether updates have a turn once all else has been sent
        self._gateway_asked = False  # for the status of updates
        self.must_reconnect = False
        self.reboot_requested = reboot_requested  # by a command, on this connection or earlier in the wake
        self.session = session = Session(board, store)
        self._outbox = Outbox(board.settings, store, session, backoff)
        self._announcements: Announcements | None = None  # loaded only when something is pending

    async def run(self, deadline_ms: int) -> None:
        """Returns when nothing is left to send or receive or, in connected mode, when it must reconnect."""
        link, session, outbox = self._board.link, self.session, self._outbox
        # A CONNACK that never came may have said that the session was gone.
        session_in_doubt = bool(self._rtc.connack_missed)
        await link.open(session.timeout_ms)
        tries_psk = link.uses_psk
        try:
            sends_early = self._connect(session_in_doubt)
            if self._rtc.pending or any(self._rtc.in_flash):  # there is more to hold than in a routine wake
                self._board.unload_overlays()
            if sends_early:
                self._queue()
                if not session.queue:
                    self._ping()
            message = None
            while session.connack is None:
                message = await session.poll(link, self._wait_ms(deadline_ms))
            self._on_connack(session_in_doubt)
            while True:
                self._take_results()
                if message:
                    await self._receive(message)
                    message = None  # so that the next one can take its place in the heap
                if self._stay_connected:
                    await self._sampler.run_due()
                self._queue()
                # QoS 0 is complete once it is written, so write it now: no response would end a poll.
                while not session.idle() and outbox.take_qos_0_queued():
                    await session.flush(link)
                    self._take_results()
                    self._queue()
                if self._update_due and session.idle():
                    await self._exchange_update(deadline_ms)
                    continue
                if session.idle() and self._on_idle():
                    break
                message = await session.poll(link, self._wait_ms(deadline_ms))
        except MQTTError:
            self._take_results()  # those that came just ahead of a DISCONNECT
            raise
        except OSError:
            if not tries_psk or link.uses_psk:
                raise
            self.must_reconnect = True  # the key was refused, so the next connection verifies the certificate
            return
        finally:
            self._rtc.limits = session.limits
            if self._announcements:
                self._announcements.close()
        await self._disconnect()
        if outbox.refusal:
            raise MQTTError(outbox.refusal)

    def _connect(self, session_in_doubt: bool) -> bool:
        """Queues CONNECT. Returns whether messages may go right behind it, within the limits from last time."""
        rtc, session, settings = self._rtc, self.session, self._board.settings
        if session_in_doubt:
            rtc.mark_pending(PENDING_ALL)
        rtc.connack_missed = True  # until it comes
        # This CONNECT may or may not reach the broker, so assume the shorter of the old and new will delays.
        rtc.will_interval_s = self._schedule.interval_s()
        self._check_will()
        qos, retain, _ = settings.types["status"]
        delay = None if settings.cautious else {_WILL_DELAY: self._will_delay_s}
        early = not settings.cautious and session.limits[0] > 0
        # Wakepost's gateway takes the user name, and the start of the will's topic, from the key's identity.
        in_full = not self._board.link.uses_psk or settings.psk_identity
        session.connect(
            session.clean_start,
            settings.keep_alive_s,
            settings.user.encode() if settings.user and in_full else None,
            settings.secret.encode() if settings.secret else None,
            (settings.prefix + b"status" if in_full else b"status", b'{"online":false}', qos, retain, delay),
            {_SESSION_EXPIRY: max(10 * self._interval_s, _WEEK_S)},
            early,
        )
        # It may be an update that cannot get memory. This costs none, and makes the gateway give that up.
        is_out_of_memory = rtc.failures >= _MAX_MEMORY_FAILURES and rtc.last_error.startswith(b"MemoryError")
        if is_out_of_memory and self._store.flash_state.broker_is_gateway:
            session.publish(_UPDATE_TOPIC, b"!")
        # After an outage with the clock unset, or of more than a day, readings wait for CONNACK to give the time.
        drifted = rtc.synced_at and self._board.time_ms() - rtc.synced_at > _DAY_MS
        needs_time = rtc.failures and (drifted or not clock.is_set(self._board))
        return early and not needs_time and self._store.flash_state.seq_offsets[-1][1] is not None

    def _on_connack(self, session_in_doubt: bool) -> None:
        rtc, session, flash_state = self._rtc, self.session, self._store.flash_state
        self.connack_ms = self._board.ticks_ms()
        self._backoff.clear_rejection()
        rtc.connack_missed = False
        rtc.will_interval_s = self._interval_s
        self._check_will()
        rtc.online_until = 0
        is_gateway = self._board.link.uses_psk and not self._board.settings.psk_identity
        for name, value in (session.connack or {}).get(_USER_PROPERTY, ()):
            is_gateway |= name in (b"time", b"clock")
            if name == b"time" and value.isdigit() and len(value) <= 10:
                clock.synchronise(self._board, self._store, int(value) * 1000 + 500, self._interval_s)
        if is_gateway and not flash_state.broker_is_gateway:
            flash_state.broker_is_gateway = True
            flash_state.save()
        if flash_state.seq_offsets[-1][1] is None:
            from wakepost_node.storage import seq_offsets

            seq_offsets.choose(self._board, self._store)
        now_ms = self._board.time_ms()
        self._clock_due_at = (rtc.synced_at if 0 <= now_ms - rtc.synced_at < _DAY_MS else now_ms) + _DAY_MS
        if not session.session_present:
            rtc.mark_pending(PENDING_ALL)
        if self._announcements:  # what went out behind CONNECT has reached the new session
            rtc.clear_pending(self._announcements.sent)
        # Wakepost's gateway forwards a QoS 2 message at PUBLISH. Mosquitto holds it until PUBREL, loses it
        # with the session, and still answers that PUBREL with success.
        if session_in_doubt and not flash_state.broker_is_gateway:
            session.restart_qos_2()
        session.checkpoint()

    def _check_will(self) -> None:
        """If the broker may have published the will by now, the online status must be sent again."""
        if self._board.time_ms() >= self._rtc.online_until:
            self._rtc.mark_pending(PENDING_ONLINE)

    def _wait_ms(self, deadline_ms: int) -> int:
        """How long the next poll may wait."""
        board = self._board
        if not self._stay_connected:
            left_ms = deadline_ms - board.ticks_ms()
            if left_ms <= 0:
                raise OSError("the wake ran out of time")
            return left_ms
        if self.session.connack is None:
            return self.session.timeout_ms
        now_ms = board.time_ms()
        due_ms = max(min(self._rtc.sample_at, self._rtc.report_at) - now_ms, 0)
        if now_ms < self._clock_due_at:
            due_ms = min(due_ms, self._clock_due_at - now_ms)
        return min(due_ms, _PIN_POLL_MS) if board.settings.watched else due_ms

    async def _receive(self, message: "Message") -> None:
        if message.topic == _UPDATE_TOPIC:
            self._update_due = self._gateway_asked = True
            if message.payload == b"D":
                await self._describe()
            elif message.payload:
                from wakepost_node.update.download import receive

                self.reboot_requested |= receive(self._board, self._store, message.payload)
            return
        self._board.unload_overlays()
        from wakepost_node.reporting.inbox import Inbox

        self._state = _MORE_POSSIBLE
        inbox = Inbox(self._board, self._store, self._schedule, self._sampler, self.session)
        try:
            await inbox.receive(message)
        finally:
            self.reboot_requested |= inbox.reboot_requested

    async def _describe(self) -> None:
        from wakepost_node.update.description import pieces

        for piece in pieces(self._board):
            self.session.publish(_UPDATE_TOPIC, b"+" + piece)
            await self.session.flush(self._board.link)

    async def _exchange_update(self, deadline_ms: int) -> None:
        """Each step has the heap to itself."""
        board, self._update_due = self._board, False
        if board.on_trial:
            board.unload_overlays()
            kept = self._confirm_update()
            self.reboot_requested |= self._stay_connected or not kept  # `main.py` ends the trial
            if not kept:
                return
        elif self.reboot_requested:
            return
        if self._gateway_asked:
            board.unload_overlays()
            status = self._update_status()
            board.unload_overlays()
            self.session.publish(_UPDATE_TOPIC, status)
            await self.session.flush(board.link)
            self._ping()  # its response follows all of the gateway's answers
            board.unload_overlays()
            while not self.session.idle():
                wait_ms = max(self._wait_ms(deadline_ms), _PIN_POLL_MS)
                if message := await self.session.poll(board.link, wait_ms):
                    await self._receive(message)
                    message = None
            board.unload_overlays()

    def _confirm_update(self) -> bool:
        from wakepost_node.update.trial import confirm

        return confirm(self._board, self._store, self._outbox.refusal)

    def _update_status(self) -> bytes:
        from wakepost_node.update.status import status_message

        return status_message(self._board, self._store, self._sampler.battery_v)

    def _queue(self) -> None:
        """Queues everything that waits, the most urgent first."""
        store, outbox, battery_v = self._store, self._outbox, self._sampler.battery_v
        rtc, now_ms = self._rtc, self._board.time_ms()
        if not rtc.state_at - _DAY_MS <= now_ms < rtc.state_at:
            rtc.state_at = now_ms + _DAY_MS
            rtc.mark_pending(PENDING_STATE)
            store.flash_state.check_copy()
        if rtc.pending:
            self._board.unload_overlays()
        outbox.send(store.alarms)
        outbox.send_replies()
        if rtc.pending:
            if not self._announcements:
                from wakepost_node.reporting import announcements

                self._announcements = announcements.Announcements(self._board, store, self.session, outbox)
            if self._announcements.queue(battery_v):
                self._state = _MORE_POSSIBLE
            self._board.unload_overlays()
        if (
            self._sampler.take_report_due()
            and store.flash_state.config["diagnostics"]
            and not self.session.is_sending("diagnostics")
        ):
            from wakepost_node.reporting.state import diagnostics

            outbox.publish("diagnostics", diagnostics(self._board, store, battery_v).encode())
        dropped = store.flash_state.dropped
        outbox.send(store.counts)
        outbox.send(store.telemetry)
        if store.flash_state.dropped != dropped:  # they were found damaged, which `state` must now say
            self._queue()
        if self._state == _UNCHECKED and outbox.expects_ack:
            self._state = _CHECKED

    def _take_results(self) -> None:
        """Handles the acknowledgements and refusals that have come."""
        results = self.session.results
        if not results:
            return
        for packet_id, reason in results:
            if not (self._announcements and self._announcements.on_result(packet_id, reason)):
                self._outbox.on_result(packet_id, reason)
        results.clear()
        self._outbox.release()
        self.session.checkpoint()

    def _on_idle(self) -> bool:
        """Called when the broker has responded to everything. Returns whether to disconnect."""
        refusal = self._outbox.refusal
        if not refusal:
            self._backoff.reset()
        if self._stay_connected:
            interval_s = self._store.flash_state.config["interval_s"]
            if self.reboot_requested or refusal or self._sampler.battery_is_flat:
                return True
            # The time comes only with CONNACK, or from NTP just before it.
            self.must_reconnect = self._board.time_ms() >= self._clock_due_at
            return self.must_reconnect or interval_s != self._interval_s
        if self._state == _CHECKED and not self.session.has_unsent():
            return True
        self._ping()
        return False

    def _ping(self) -> None:
        self._state = _CHECKED
        self.session.ping()

    async def _disconnect(self) -> None:
        board, session = self._board, self.session
        if not board.settings.cautious:
            session.disconnect(_DISCONNECT_WITH_WILL)
            await session.flush(board.link)
            # Count on only 80% of the will delay, to allow for a slow clock and for DISCONNECT's travel time.
            self._rtc.online_until = board.time_ms() + self._will_delay_s * 800
            return
        # A cautious device's will has no delay, so the radio stays on until the broker has read DISCONNECT and
        # closed. A broker that crashes closes too, and may publish the will later. So `online_until` stays
        # unset, and every connection publishes the online status.
        session.disconnect()
        await session.flush(board.link)
        try:
            await board.link.readinto(memoryview(bytearray(64)), session.timeout_ms)
        except OSError:
            pass
