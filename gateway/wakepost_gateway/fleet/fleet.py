"""Lists the devices, and works out each one's condition: its status, battery, signal and alarms.

A condition is never stored. It is computed on request from the device's session, retained messages and latest
activity, so it costs nothing until it is asked for and is still correct after a restart.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Literal, get_args

from msgspec import Struct

from wakepost_gateway.broker.auth.identity import Identity
from wakepost_gateway.broker.broker import Broker
from wakepost_gateway.config.home_assistant import HomeAssistantSettings
from wakepost_gateway.fleet.activity import Activity, ActivityTracker
from wakepost_gateway.fleet.alarm_log import AlarmLog
from wakepost_gateway.fleet.commands import CommandLog
from wakepost_gateway.fleet.discovery import Discovery
from wakepost_gateway.fleet.lockouts import Lockouts
from wakepost_gateway.fleet.payloads import (
    Reading,
    State,
    read_numbers,
    read_state,
    read_status,
    reading_from,
)
from wakepost_gateway.fleet.updates.queues import Updates
from wakepost_gateway.fleet.updates.rollouts import Rollouts
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.store.records import CLOCK

Status = Literal["offline", "overdue", "new", "asleep", "awake"]
STATUSES: tuple[Status, ...] = get_args(Status)

NAMES_PER_PART = 2000
MAX_BUILD_LENGTH = 40
MAX_INTERVAL_S = 7 * 86_400

_NO_STATE = State()
_UNREADABLE_STATE = State(errors={"state": "its state is not the JSON that the gateway expects"})
_NO_ACTIVITY = Activity()


def grace_s(interval_s: float) -> float:
    """How late a device may wake before it is overdue. Sleep timers drift, and joining a network takes time."""
    return interval_s / 4 + 5


class Condition(Struct, gc=False):
    """How one device is doing at this moment."""

    name: str
    status: Status
    seen_at: float | None  # On the gateway's clock.
    due_at: float | None  # When it should next connect. This is in the past if it is late.
    interval_s: float | None
    battery: float | None
    signal: float | None
    alarms: dict[str, str] | None
    errors: dict[str, str] | None
    config_waits: bool  # Whether it may not have received its latest config.
    build: str | None
    needs_usb: bool  # Whether its firmware is from before updates over the air.
    update_waits: bool

    @property
    def urgency(self) -> int:
        """The rank for sorting by trouble: 4 for an alarm, down to 0 for no problem."""
        if self.alarms:
            return 4
        return 3 if self.status == "offline" else 2 if self.status == "overdue" else 1 if self.errors else 0


class Fleet:
    def __init__(self, broker: Broker, home_assistant: HomeAssistantSettings | None = None) -> None:
        self._broker = broker
        self._clock = broker.services.clock
        self.site = broker.types.site
        self._started_at = self._clock.now
        last_commit = CLOCK.get(broker.services.journal)
        self._stopped_at = last_commit.now if last_commit else self._started_at
        self.activity = ActivityTracker(broker)
        self.alarms = AlarmLog(broker, self.knows)
        self.commands = CommandLog(broker, self.knows)
        self.updates = Updates(broker)
        self.rollouts = Rollouts(broker.services, self.updates, broker.authenticator.accounts.devices)
        self._lockouts = Lockouts(broker.services, self.knows, lambda name: self.condition(name).seen_at)
        self._discovery = Discovery(broker, home_assistant)

    def names(self) -> set[str]:
        """The names of all devices: those that have a credential, and those that have reported without one."""
        return set(chain.from_iterable(self.names_in_parts()))

    def names_in_parts(self) -> Iterator[list[str]]:
        """The same names, a few at a time, for callers that serve clients in between. A part may be empty."""
        site = self._broker.retained.tree.node(self.site)
        names = [*self._broker.authenticator.accounts.devices, *self.activity.by_device]
        names += site.children if site is not None else ()
        seen: set[str] = set()
        for start in range(0, len(names), NAMES_PER_PART):
            part = [name for name in dict.fromkeys(names[start : start + NAMES_PER_PART]) if name not in seen]
            seen.update(part)
            yield list(filter(self.knows, part))

    def knows(self, name: str) -> bool:
        if name in self.activity.by_device or name in self._broker.authenticator.accounts.devices:
            return True
        is_level = bool(name) and "/" not in name
        return is_level and bool(self.retained(name, "status") or self.retained(name, "state"))

    def retained(self, name: str, kind: str) -> bytes:
        """The payload of a device's retained message of one type, or empty bytes if there is none.

        The latest `state` is known even if the settings do not retain it, since it holds the active alarms.
        """
        if kind == "state" and (state := self.activity_of(name).state):
            return state
        message = self._broker.retained.get(f"{self.site}/{name}/{kind}")
        return b"" if message is None else message.payload

    def state(self, name: str) -> State:
        payload = self.retained(name, "state")
        return (read_state(payload) or _UNREADABLE_STATE) if payload else _NO_STATE

    def activity_of(self, name: str) -> Activity:
        return self.activity.by_device.get(name, _NO_ACTIVITY)

    def condition(self, name: str) -> Condition:
        state, activity = self.state(name), self.activity_of(name)
        battery, signal, alarms = state.battery, state.signal, state.alarms
        if activity.diagnostics and activity.diagnostics_at >= activity.state_at:
            diagnostics = read_numbers(activity.diagnostics)
            battery, signal = diagnostics.get("battery", battery), diagnostics.get("signal", signal)
        if activity.alarms:
            levels = (alarms or {}) | activity.alarms
            alarms = {field: level for field, level in levels.items() if level != "ok"}
        status, seen_at, due_at = self._status(name, state, activity)
        return Condition(
            name,
            status,
            seen_at,
            due_at,
            state.interval_s,
            battery,
            signal,
            alarms,
            state.errors,
            self._config_waits(name),
            state.build and state.build[:MAX_BUILD_LENGTH],
            bool(state.firmware) and not state.build,
            self.rollouts.waiting_count(name) > 0,
        )

    def latest(self, name: str) -> Reading:
        """The values of the latest `telemetry` and `count` messages together, at the time of the first that has any."""
        telemetry, count = self.latest_readings(name)
        return Reading(telemetry.at if telemetry.values else count.at, telemetry.values | count.values)

    def latest_readings(self, name: str) -> tuple[Reading, Reading]:
        """The latest `telemetry` and the latest `count`, each at its own time."""
        activity = self.activity_of(name)
        return (
            reading_from(activity.telemetry, activity.telemetry_at, self._clock),
            reading_from(activity.count, activity.count_at, self._clock),
        )

    def send_config(self, name: str, message: Message, identity: Identity) -> None:
        """Publishes a device's whole `config`, or raises `Refusal`. Equal ones are stored once for the whole fleet.

        Wakepost's firmware needs only the latest, so while it sleeps no copy is queued: it gets the retained one.
        """
        publish = partial(self._broker.publish, message, identity)
        session = self._broker.sessions.by_client.get(name)
        if session is not None and not session.connected and self.state(name).firmware:
            session.subscriptions.replay_instead(message.topic, publish)
        else:
            publish()
        self._broker.retained.share_payload(message.topic)

    def forget(self, name: str) -> None:
        """Deletes all that the gateway and the cloud store for a device, except its credential and its past alarms."""
        self._discovery.withdraw(name)  # First, or Home Assistant would try to parse the cleared topics.
        self._broker.forget_device(name)
        self.activity.forget(name)
        self.commands.forget(name)
        self.updates.forget(name)
        self.alarms.end_all(name)
        self.rollouts.forget(name)

    def _config_waits(self, name: str) -> bool:
        topic, session = f"{self.site}/{name}/config", self._broker.sessions.by_client.get(name)
        if self._broker.retained.get(topic) is None:
            return False
        return session is None or session.queued > 0 or session.subscriptions.is_replaying(topic)

    def _status(
        self, name: str, state: State, activity: Activity
    ) -> tuple[Status, float | None, float | None]:
        """Returns the device's status, when it was last seen, and when it should next connect."""
        now, session = self._clock.now, self._broker.sessions.by_client.get(name)
        if session is not None and session.connected:
            return "awake", now, None
        seen_at = None if activity is _NO_ACTIVITY else activity.heard_at
        if session is not None:
            seen_at = max(session.seen_at, activity.heard_at)
        status = read_status(self.retained(name, "status"))
        if status is not None and not status.online:
            return "offline", seen_at, None
        if seen_at is None and status is None and state is _NO_STATE:
            return "new", None, None

        interval_s = state.interval_s or MAX_INTERVAL_S
        overdue_after_s = interval_s + grace_s(interval_s)
        since = self._started_at if seen_at is None else seen_at
        if since + overdue_after_s > self._stopped_at and since + interval_s < self._started_at:
            since = self._started_at  # It was due while the gateway was off, so it gets a new interval.
        has_will = session is not None and session.will_at != NEVER
        if not has_will and now > since + 3 * interval_s + 10:  # The firmware's will delay.
            return "offline", seen_at, None
        if state.mode == "connected":
            return "overdue", seen_at, seen_at
        due_at = since + interval_s if state.interval_s else None
        return "overdue" if now > since + overdue_after_s else "asleep", seen_at, due_at
