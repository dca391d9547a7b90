"""The device's half of its MQTT session: the client, with all that must outlive a power cut kept in flash.

That is QoS 2 in flight, the commands already obeyed and the replies to them. QoS 1 needs nothing here,
since its messages stay in their backlog, so a routine wake writes no flash.
"""

from wakepost_node import const
from wakepost_node.mqtt.client import Client

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.device import Device


_QOS_2 = const(0x04)  # in a header
_DUP = const(0x08)
_RELEASED = const(0x100)
_MAX_OBEYED = const(64)
_MAX_REPLIES = const(8)


class Reply:
    def __init__(self, seq: int, topic: str, correlation: str | None, payload: str, tries: int) -> None:
        self.seq = seq
        self.topic = topic  # empty for the device's own `reply`
        self.correlation = correlation  # in hexadecimal
        self.payload = payload
        self.tries = tries


class Session(Client):
    def __init__(self, device: "Device") -> None:
        settings = device.settings
        super().__init__(settings.name.encode(), device.board.ticks_ms, settings.timeout_s * 1000, 1024)
        self._device = device
        self._stored = device.files.load("session")
        # With no record of ours, the broker's may hold QoS 2 identifiers that we would use again.
        self.clean_start = self._stored is None
        get = (self._stored or {}).get
        # The packet identifier of each message on its way, by `seq`; 0 once it is acknowledged.
        self.sending: dict[int, int] = dict(get("sending", ()))
        self.obeyed: list[int] = list(get("obeyed", ()))
        self.replies = [Reply(*reply) for reply in get("replies", ())]
        self.results: list[tuple[int, int]] = []
        saved = get("client", "")
        self.durable = bool(saved or self.replies or self.clean_start)  # whether flash may be behind
        if saved:
            from wakepost_node.mqtt.saved import restore

            restore(self, bytes.fromhex(saved))
            self.received.clear()  # `obeyed` does that job, and is never stale
        if any(device.memory.limits):
            self.limits = device.memory.limits

    def on_result(self, packet_id: int, reason: int) -> None:
        self.results.append((packet_id, reason))

    def checkpoint(self) -> None:
        # Nothing that goes before CONNACK needs it, and a Clean Start counts only once it is answered.
        if self.durable and self.connack is not None:
            self.store()

    def publish_released_again(self) -> None:
        """Takes each QoS 2 exchange back from PUBREL to PUBLISH. A broker that still has it sees a repeat."""
        for index, entry in enumerate(self.queue):
            if entry[1] & _RELEASED:
                self._mark(index, _DUP, _RELEASED)

    def owes_acknowledgement(self) -> bool:
        return self._used > 0

    def is_sending(self, kind: str) -> bool:
        """QoS 2 outlives its connection, so on a bad link one more each time would fill the queue."""
        topic = self._device.settings.prefix + kind.encode()
        return any(entry[2] == topic for entry in self.queue)

    def begin_command(self, identity: int, topic: bytes, correlation: bytes | None, payload: str) -> Reply:
        """Records a command before it runs, with the reply that stands if it never ends."""
        reply = Reply(
            self._device.next_seq(), topic.decode(), correlation.hex() if correlation else None, payload, 0
        )
        self.obeyed = self.obeyed[1 - _MAX_OBEYED :] + [identity]
        self.replies = self.replies[1 - _MAX_REPLIES :] + [reply]
        self.store()
        return reply

    def store(self) -> None:
        from wakepost_node.mqtt.saved import save

        transient = [entry[0] for entry in self.queue if not entry[1] & _QOS_2]
        lasting = [0] + [entry[0] for entry in self.queue if entry[1] & _QOS_2]
        sending = sorted(
            [[seq, packet_id] for seq, packet_id in self.sending.items() if packet_id in lasting]
        )
        saved = save(self, transient).hex() if sending or len(lasting) > 1 else ""
        document = {
            "client": saved,
            "sending": sending,
            "released": list(self._device.memory.released),
            "obeyed": self.obeyed,
            "replies": [
                [each.seq, each.topic, each.correlation, each.payload, each.tries] for each in self.replies
            ],
        }
        if document != self._stored:
            self._device.files.store("session", document)
            self._stored = document
        self.durable = bool(saved or self.replies)
