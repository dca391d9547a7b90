"""Topic aliases (section 3.3.2.3.4). They last one connection, and each direction has its own."""

from typing import Final, Protocol

from wakepost_gateway.mqtt.packets import Publish
from wakepost_gateway.mqtt.reasons import PROTOCOL_ERROR, TOPIC_ALIAS_INVALID, ProtocolError

# The memory that one connection's aliases may take, however many its peer allows.
ALIAS_BYTES: Final = 200_000
ENTRY_BYTES: Final = 100  # Roughly the memory that an alias takes besides its topic.
# With a long topic. A peer that allows few aliases needs only this much for each.
USUAL_ENTRY_BYTES: Final = 400
PROPERTY_BYTES: Final = 3  # The size of an alias in a packet. Only longer topics gain from one.


class AliasPolicy(Protocol):
    """Decides which outgoing topics get an alias."""

    def apply(self, publish: Publish) -> None:
        """May set the packet's alias and, if the peer already knows that alias, empty its topic."""


class FirstComeAliases:
    """Gives the aliases to the first topics sent. It never reassigns one, so a topic is sent in full only once."""

    def __init__(self, maximum: int) -> None:
        self._maximum = maximum
        self._aliases: dict[str, int] = {}
        self.memory_bytes = min(ALIAS_BYTES, USUAL_ENTRY_BYTES * maximum)  # The most that it will take.
        self._bytes_left = self.memory_bytes

    def apply(self, publish: Publish) -> None:
        publish.alias = self._aliases.get(publish.topic, 0)
        if publish.alias:
            publish.topic = ""
        elif len(self._aliases) < self._maximum and PROPERTY_BYTES < len(publish.topic) < self._bytes_left:
            self._bytes_left -= ENTRY_BYTES + len(publish.topic)
            publish.alias = self._aliases[publish.topic] = len(self._aliases) + 1


class IncomingAliases:
    """The aliases that the peer has set."""

    def __init__(self, maximum: int) -> None:
        self._maximum = maximum
        self._topics: dict[int, str] = {}
        self.memory_bytes = 0

    def resolve(self, publish: Publish) -> None:
        """Learns the packet's alias, or gives its message the topic that the alias stands for."""
        alias = publish.alias
        if alias > self._maximum:
            raise ProtocolError(
                TOPIC_ALIAS_INVALID, f"topic alias {alias} is over the limit of {self._maximum}"
            )
        if publish.topic:
            old = self._topics.get(alias)
            self.memory_bytes += len(publish.topic) + (ENTRY_BYTES if old is None else -len(old))
            self._topics[alias] = publish.topic
        elif alias in self._topics:
            publish.message.topic = self._topics[alias]
        else:
            raise ProtocolError(PROTOCOL_ERROR, f"topic alias {alias} has not been set on this connection")
