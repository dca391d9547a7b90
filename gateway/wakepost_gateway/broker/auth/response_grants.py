"""Temporary permission for a device to publish on the Response Topic of a command that was delivered to it.

A device may otherwise publish only on its own topics, so it could not answer on a topic of the sender's choice.
"""

from collections.abc import Callable
from typing import Final

from wakepost_gateway.broker.auth.identity import CLOUD, Identity
from wakepost_gateway.broker.routing.router import Router
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.services import Services
from wakepost_gateway.store.records import GRANTS, GrantRecord

GRANT_LIFETIME_S: Final = 7 * 86_400  # A device may be unable to send its response until a later wake.
MAX_GRANTS_PER_DEVICE: Final = 64
GRANT_BYTES: Final = 150  # Roughly what a grant costs in memory, without its topic.


class ResponseGrants:
    def __init__(self, services: Services, router: Router) -> None:
        self._services = services
        self._router = router
        self._by_device = dict(GRANTS.scan(services.journal))
        services.memory.commands += sum([_memory_bytes(grants) for grants in self._by_device.values()])
        # Each is called with a device's name and a response that the device published under a grant.
        self.listeners: list[Callable[[str, Message], None]] = []

    def grantable_topic(self, response_topic: str | None, device: str, sender: Identity) -> str:
        """Returns the topic to grant for a command from `sender`, or "" if none is needed or allowed.

        A sender must not be able to make a device publish where the sender itself may not.
        """
        if response_topic is None:
            return ""
        route = self._router.route(response_topic)
        if route.is_reserved or (route.upward and route.device == device):
            return ""
        if sender is CLOUD:
            # The response goes only to the cloud. On a downward topic, the bridge would receive it back.
            return response_topic if route.message_type is None or route.upward else ""
        return response_topic if sender.may_publish(route) else ""

    def grant(self, device: str, topic: str, to_cloud: bool) -> None:
        """Lets a device publish on a topic, unless that is "". With `to_cloud`, only the bridge gets the response."""
        if not topic:
            return
        now, before = self._services.clock.now, self._by_device.get(device, [])
        grants = [old for old in before if old.topic != topic and old.until > now]
        grants.append(GrantRecord(topic, to_cloud, now + GRANT_LIFETIME_S))
        del grants[:-MAX_GRANTS_PER_DEVICE]
        self._services.memory.commands += _memory_bytes(grants) - _memory_bytes(before)
        self._by_device[device] = grants
        GRANTS.put(self._services.journal, device, grants)

    def find(self, client_id: str, topic: str) -> GrantRecord | None:
        if client_id in self._by_device:
            for grant in self._by_device[client_id]:
                if grant.topic == topic and grant.until > self._services.clock.now:
                    return grant
        return None

    def revoke(self, device: str) -> None:
        if (grants := self._by_device.pop(device, None)) is not None:
            self._services.memory.commands -= _memory_bytes(grants)
            GRANTS.delete(self._services.journal, device)

    def notify_listeners(self, device: str, response: Message) -> None:
        for listener in self.listeners:
            listener(device, response)


def _memory_bytes(grants: list[GrantRecord]) -> int:
    return sum([GRANT_BYTES + len(grant.topic) for grant in grants])
