"""Where a delivery came from, in the four cases in which a later step needs to know.

An origin is stored with its delivery as one string, whose first characters tell the cases apart.
"""

from wakepost_gateway.mqtt.topics import SHARE


class FromCommand:
    """A command for a device. The broker keeps the command until the delivery is settled."""

    def __init__(self, key: str) -> None:
        self.key = key  # The key of the command's record: `command/NUMBER`.


class FromGroup:
    """A message of a shared subscription. If this member disconnects, it goes to another."""

    def __init__(self, shared_filter: str) -> None:
        self.shared_filter = shared_filter  # `$share/NAME/FILTER`


class FromSpool:
    """A message that waits in the bridge's spool."""

    def __init__(self, arrived_at: float) -> None:
        self.arrived_at = arrived_at  # On the gateway's clock. It is stored to a tenth of a second.


class FromUplink:
    """A message that the bridge has prepared for the cloud."""

    def __init__(self, metadata: str) -> None:
        self.metadata = metadata  # The bridge's `UplinkMetadata`, as a JSON array.


Origin = FromCommand | FromGroup | FromSpool | FromUplink


def encode_origin(origin: Origin | None) -> str:
    if origin is None:
        return ""
    if isinstance(origin, FromSpool):
        return f"{origin.arrived_at:.1f}"
    if isinstance(origin, FromUplink):
        return origin.metadata
    if isinstance(origin, FromGroup):
        return origin.shared_filter
    return origin.key


def decode_origin(text: str) -> Origin | None:
    if not text:
        return None
    if text[0].isdigit():
        return FromSpool(float(text))
    if text.startswith("["):
        return FromUplink(text)
    if text.startswith(SHARE):
        return FromGroup(text)
    return FromCommand(text)
