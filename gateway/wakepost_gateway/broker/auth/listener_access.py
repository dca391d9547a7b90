"""Whom a listener lets in without an account, and with what rights."""

from typing import Final

from wakepost_gateway.broker.auth.identity import ANONYMOUS, GuestIdentity, Identity
from wakepost_gateway.config.rights import Rights
from wakepost_gateway.config.schema import Listener
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.reasons import ProtocolError

MAX_GUEST_NAME_LENGTH: Final = 256


class ListenerAccess:
    def __init__(self, listener: Listener, all_listeners: list[Listener]) -> None:
        self.needs_certificate: bool = listener.client_cert != "optional"
        self.certificate_logs_in: bool = listener.client_cert != "required"
        self.certificate_is_name: bool = listener.client_cert == "login"
        self.guests_are_anonymous: bool = listener.guests is None
        # A session's owner names the first listener with the same rights, so that it can be resumed on any of them.
        self.anonymous = _identity(
            "anonymous", listener.anonymous, [(each.label, each.anonymous) for each in all_listeners]
        )
        self._guest = _identity(
            "guest", listener.guests, [(each.label, each.guests) for each in all_listeners]
        )

    def guest(self, name: str) -> Identity | None:
        """The identity of a client whose name has no account, or None if the listener takes no such client."""
        if not isinstance(self._guest, GuestIdentity):
            return self._guest
        if len(name) > MAX_GUEST_NAME_LENGTH:
            detail = f"a user name may have at most {MAX_GUEST_NAME_LENGTH} characters"
            raise ProtocolError(reasons.BAD_USER_NAME_OR_PASSWORD, detail)
        return self._guest.named(name)


def _identity(
    kind: str, setting: bool | Rights | None, by_listener: list[tuple[str, object]]
) -> Identity | None:
    if not isinstance(setting, Rights):
        return ANONYMOUS if setting else None
    first = next(label for label, other in by_listener if other == setting)
    return GuestIdentity(f"{kind} {first}", setting)
