"""Whether a client is connected to its broker, and why its last connection failed."""

from typing import Literal

from msgspec import Struct, field

State = Literal["connected", "connecting", "waiting", "stopped"]
FailureKind = Literal[
    "network",  # The broker could not be reached, or the connection broke.
    "busy",  # The broker answered, but cannot serve us now.
    "credentials",  # The broker rejects our login, or one side rejects the other's certificate.
    "protocol",  # Any other refusal, or a breach of MQTT.
]


class Failure(Struct):
    kind: FailureKind = field(name="blame")  # "blame" is its name in the API.
    text: str
    reason: int = 0  # An MQTT reason code, or 0.
    ago_s: float = 0.0
