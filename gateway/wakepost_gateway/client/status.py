"""The state of a client's link to its broker, and why its last connection failed."""

from typing import Literal

from msgspec import Struct, field

State = Literal["connected", "connecting", "waiting", "stopped"]
FailureKind = Literal[
    "network",  # The cloud was not reached, or the link broke.
    "busy",  # It answered, but cannot serve us now.
    "credentials",  # It does not accept ours, or we do not accept its certificate. Someone must act.
    "protocol",
]


class Failure(Struct):
    kind: FailureKind = field(name="blame")  # Its name in the API.
    text: str
    reason: int = 0  # An MQTT reason code, or 0.
    ago_s: float = 0.0
