"""The receiver's half of QoS 1 and 2 (section 4.3), for a broker's session and the bridge alike."""

from wakepost_gateway.delivery.channel import Channel
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import PUBACK, PUBCOMP, PUBREC, Ack, Publish
from wakepost_gateway.store.journal import Journal
from wakepost_gateway.store.records import NUMBERS


class Inbound:
    """A QoS 2 message is passed on as it arrives. Its identifier is kept until PUBREL, to know a repeat by."""

    def __init__(self, journal: Journal | None, name: str) -> None:
        self._journal = journal  # None if the session ends with its connection.
        self._name = name
        self._stored = False
        self.unreleased: dict[int, None] = {}

    def restore(self, data: bytes) -> None:
        """Takes the record under `inbound/NAME`."""
        self.unreleased = dict.fromkeys(NUMBERS.decode(data))
        self._stored = True

    def is_repeat(self, publish: Publish) -> bool:
        """If so it is answered, but not passed on again [MQTT-4.3.3-10]."""
        return publish.qos == 2 and publish.packet_id in self.unreleased

    def expect(self, publish: Publish) -> None:
        """Call before passing a message on, so that no subscriber gets it while a crash could repeat it."""
        if publish.qos == 2 and self._journal is not None:
            publish.message.batch = self._journal.require()

    def answer(self, channel: Channel, publish: Publish, reason: int = 0, detail: str = "") -> None:
        """Acknowledges or refuses a message of QoS 1 or 2, once its batch is on disk."""
        if reason < reasons.FAILURE:
            channel.wait_for(publish.message.batch)
            if publish.qos == 2:
                self.unreleased[publish.packet_id] = None
                self._commit_first(channel)
        ack = Ack(PUBACK if publish.qos == 1 else PUBREC, publish.packet_id, reason, detail)
        if not channel.send(ack):
            ack.detail = ""
            channel.send(ack)

    def release(self, channel: Channel, packet_id: int) -> None:
        """Takes a PUBREL. After PUBCOMP the sender may reuse the identifier, so forgetting it comes first."""
        known = packet_id in self.unreleased
        self.unreleased.pop(packet_id, None)
        self._commit_first(channel)
        channel.send(Ack(PUBCOMP, packet_id, 0 if known else reasons.PACKET_IDENTIFIER_NOT_FOUND))

    def forget(self) -> None:
        """The session has ended."""
        self.unreleased.clear()
        self.save()

    def save(self) -> None:
        if self._journal is not None and self.unreleased:
            self._journal.put(f"inbound/{self._name}", NUMBERS.encode(list(self.unreleased)))
        elif self._journal is not None and self._stored:
            self._journal.delete(f"inbound/{self._name}")
        self._stored = bool(self.unreleased)

    def _commit_first(self, channel: Channel) -> None:
        if self._journal is not None:
            self._journal.touch(self)
            channel.wait_for(self._journal.require())
