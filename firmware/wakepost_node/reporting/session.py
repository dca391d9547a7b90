"""The device's side of its MQTT session: the client, plus the state that must survive a power cut.

The file `session` holds QoS 2 messages in flight, the commands already executed, and their unsent replies.
The file `commands` repeats the second of those, so that damage to `session` runs no command twice.
QoS 1 needs nothing there, since its messages stay in their backlog, so a routine wake writes no flash.
Nor does it read these files: RTC memory has the key "idle" while `session` holds nothing to send.
"""

from wakepost_node import const
from wakepost_node.mqtt.client import Client

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board
    from wakepost_node.reporting.reply import Reply
    from wakepost_node.storage.store import Store

# Bits of the header of an entry in `Client.queue`.
_DUP = const(0x08)
_RELEASED = const(0x100)

_MAX_PACKET_BYTES = const(1024)
_MAX_EXECUTED_COMMANDS = const(64)
_MAX_REPLIES = const(8)


class Session(Client):
    def __init__(self, board: "Board", store: "Store") -> None:
        settings = board.settings
        super().__init__(settings.name.encode(), board.ticks_ms, settings.timeout_s * 1000, _MAX_PACKET_BYTES)
        self._settings = settings
        self._store = store
        self._saved: dict[str, Any] | None = None  # the file's contents, once they have been read
        self._executed: list[int] = []  # from that file: a CRC that identifies each command
        self.needs_saving = False  # at each checkpoint
        is_idle = "idle" in store.rtc.extra
        document = {} if is_idle else self._load()
        get = document.get
        # If the device has no saved session, the broker's may hold QoS 2 identifiers that the device would reuse.
        self.clean_start = not (is_idle or document)
        # The packet identifier of each message that was sent, by `seq`; 0 once it is acknowledged.
        self.in_flight: dict[int, int] = dict(get("sending", ()))
        self.replies: list[Reply] = []
        self.results: list[tuple[int, int]] = []  # (packet identifier, reason code), not yet handled
        for fields in get("replies", ()):
            from wakepost_node.reporting import reply

            self.replies.append(reply.Reply(*fields))
        saved = get("client", "")
        self.needs_saving = bool(saved or self.replies or self.clean_start)
        if saved:
            from wakepost_node.mqtt.saved import restore

            restore(self, bytes.fromhex(saved))
            self.received.clear()  # it may be stale, and `has_executed` detects duplicates anyway
        if any(store.rtc.limits):
            self.limits = store.rtc.limits

    def on_result(self, packet_id: int, reason: int) -> None:
        self.results.append((packet_id, reason))

    def checkpoint(self) -> None:
        # Nothing that is sent before CONNACK needs saving, and a Clean Start has happened only once it is accepted.
        if self.needs_saving and self.connack is not None:
            self.save()

    def maximum_qos(self) -> int:
        return self.limits[1]

    def restart_qos_2(self) -> None:
        """Takes each QoS 2 exchange back from PUBREL to PUBLISH. A broker that still has it sees a duplicate."""
        for index, entry in enumerate(self.queue):
            if entry[1] & _RELEASED:
                self._mark(index, _DUP, _RELEASED)

    def has_unsent(self) -> bool:
        """Whether the send buffer holds a packet, such as the acknowledgement of a message just received."""
        return self._used > 0

    def is_sending(self, kind: str) -> bool:
        """QoS 2 outlasts its connection, so on a bad link one more message per connection would fill the queue."""
        topic = self._settings.prefix + kind.encode()
        return any(entry[2] == topic for entry in self.queue)

    def has_executed(self, identity: int) -> bool:
        self._load()
        return identity in self._executed

    def record_command(self, identity: int, reply: "Reply") -> None:
        """Saves a command before it runs, with the reply to send if a reset interrupts it."""
        self._load()
        self._executed = self._executed[1 - _MAX_EXECUTED_COMMANDS :] + [identity]
        self.replies = self.replies[1 - _MAX_REPLIES :] + [reply]
        self.save()
        self._store.files.save("commands", self._executed)

    def save(self) -> None:
        from wakepost_node.reporting.session_file import to_document

        store = self._store
        document = dict(self._load())  # keeps the keys that only a later firmware knows
        document.update(to_document(self, self.in_flight, store.rtc.released, self._executed, self.replies))
        if document != self._saved:
            store.files.save("session", document)
            self._saved = document
        self.needs_saving = bool(document["client"] or self.replies)
        self._note_if_idle()

    def _load(self) -> "dict[str, Any]":
        """The contents of `session`, which are empty if it is missing or damaged."""
        if self._saved is None:
            files = self._store.files
            self._saved = saved = files.load("session") or {}
            self._executed = saved.get("obeyed", []) if saved else files.load("commands") or []
            self.needs_saving |= not saved
            if not saved and files.read("session"):
                files.remove("session")
                self._store.on_damage("session")
            self._note_if_idle()
        return self._saved

    def _note_if_idle(self) -> None:
        saved, extra = self._saved, self._store.rtc.extra
        extra.pop("idle", None)
        if saved and not (saved.get("client") or saved.get("replies")):
            extra["idle"] = 1
