"""The reply to a command, which the session keeps until the broker accepts it."""

from wakepost_node import const
from wakepost_node.mqtt.properties import CORRELATION_DATA

_MAX_TRIES = const(5)


class Reply:
    def __init__(self, seq: int, topic: str, correlation: str | None, payload: str, tries: int) -> None:
        self.seq = seq
        self.topic = topic  # the command's response topic, or empty for the device's own `reply` topic
        self.correlation = correlation  # the command's correlation data, in hexadecimal
        self.payload = payload
        self.tries = tries

    def next_try(self) -> tuple[bytes, bytes, dict[int, bytes] | None]:
        """Counts a try, and returns the payload, topic and properties to publish."""
        self.tries += 1
        # Some brokers refuse a topic by closing the connection, so in the end fall back to the `reply` topic.
        if self.tries > _MAX_TRIES or "+" in self.topic or "#" in self.topic:
            self.topic = ""
        properties = {CORRELATION_DATA: bytes.fromhex(self.correlation)} if self.correlation else None
        return self.payload.encode(), self.topic.encode(), properties
