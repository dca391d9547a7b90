"""`$SYS/update`, on which a device and the gateway exchange the messages of an over-the-air update.

These messages stay on the device's own connection and are never routed, so no subscriber sees one. No client may
publish under `$SYS`, so none can send one to a device either.
"""

from typing import Final, Protocol

from wakepost_gateway.broker.auth.identity import DeviceIdentity
from wakepost_gateway.broker.sessions.session import Session
from wakepost_gateway.mqtt.packets import Message, Publish

UPDATE_TOPIC: Final = "$SYS/update"


class UpdateService(Protocol):
    def has_news(self, device: str, /) -> bool:
        """Whether to ask a device for its status."""

    def answer(self, device: str, attachment: bytes, message: bytes, /) -> list[Message]:
        """The answers to a device's message. `attachment` is the pieces that the device sent ahead of it."""


class UpdateTopic:
    """Serves only a session that has logged in as a device."""

    def __init__(self) -> None:
        self.service: UpdateService | None = None

    def prompt(self, session: Session) -> None:
        """If there is news for the device, sends it an empty message, which asks for its status."""
        identity, service = session.identity, self.service
        if service is not None and isinstance(identity, DeviceIdentity) and service.has_news(identity.name):
            session.send_unqueued(Publish(Message(UPDATE_TOPIC, b""), 0, False))

    def answer(self, session: Session, attachment: bytes, message: bytes) -> None:
        identity, service = session.identity, self.service
        if service is not None and isinstance(identity, DeviceIdentity):
            for each in service.answer(identity.name, attachment, message):
                session.send_unqueued(Publish(each, 0, False))
