"""A delivered command lets its device answer on the response topic, which is otherwise closed to it."""

from collections.abc import Callable
from typing import Final

from wakepost_gateway.broker.auth.identity import CLOUD, Identity
from wakepost_gateway.broker.routing.router import Router
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.services import Services
from wakepost_gateway.store.records import GRANTS, GrantRecord

GRANT_S: Final = 7 * 86_400  # An answer may have to wait for a later wake.
GRANTS_A_DEVICE: Final = 64


class ResponseGrants:
    def __init__(self, services: Services, router: Router) -> None:
        self._services = services
        self._router = router
        self._grants = {
            key[len("grants/") :]: GRANTS.decode(data) for key, data in services.journal.scan("grants/")
        }
        self.listeners: list[Callable[[str, Message], None]] = []  # Told the device, and its answer.

    def allowed(self, response_topic: str | None, device: str, sender: Identity) -> str:
        """The topic to grant, if any. Nobody can have a device write where they could not themselves."""
        if response_topic is None:
            return ""
        route = self._router.route(response_topic)
        if route.reserved or (route.upward and route.device == device):
            return ""
        if sender is CLOUD:  # The answer goes to the cloud alone, and must not come back down.
            return response_topic if route.kind is None or route.upward else ""
        return response_topic if sender.may_publish(route) else ""

    def grant(self, device: str, topic: str, to_cloud: bool) -> None:
        if topic:
            now = self._services.clock.now
            kept = [old for old in self._grants.get(device, []) if old.topic != topic and old.until > now]
            self._grants[device] = [*kept, GrantRecord(topic, to_cloud, now + GRANT_S)][-GRANTS_A_DEVICE:]
            self._services.journal.put(f"grants/{device}", GRANTS.encode(self._grants[device]))

    def find(self, client_id: str, topic: str) -> GrantRecord | None:
        if client_id in self._grants:
            for grant in self._grants[client_id]:
                if grant.topic == topic and grant.until > self._services.clock.now:
                    return grant
        return None

    def revoke(self, device: str) -> None:
        if self._grants.pop(device, None) is not None:
            self._services.journal.delete(f"grants/{device}")
