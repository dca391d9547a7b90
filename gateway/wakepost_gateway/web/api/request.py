"""The request object that every endpoint receives, with its argument parsing and permission checks."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from http import HTTPStatus
from typing import TypeVar

import msgspec
from aiohttp import web

from wakepost_gateway.broker.auth.identity import Identity
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.selector import NoSuchDevices, Selector, natural_sort_key
from wakepost_gateway.gateway import Gateway
from wakepost_gateway.web.errors import ApiError

SLICE_SIZE = 500
SLICE_S = 0.005

T = TypeVar("T")


class Arguments(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """The base class for an endpoint's arguments, which come from the query string or a POST's JSON body."""


class ApiRequest:
    """An HTTP request, who made it, and the gateway that it is for.

    The core may be used only within a turn (see `Driver.turn`), and a turn ends at any `await`. The constructor and
    the async methods here leave a turn open, so an endpoint can use the core straight after them.
    """

    def __init__(self, gateway: Gateway, http: web.Request, identity: Identity) -> None:
        self.http = http
        self.identity = identity
        self.gateway = gateway
        self.fleet = gateway.fleet
        self.broker = gateway.core.broker
        self.bridge = gateway.core.bridge
        self.clock = gateway.core.services.clock
        self.idempotency_key = http.headers.get("Idempotency-Key", "")
        self.gateway.driver.turn()

    async def arguments(self, schema: type[T]) -> T:
        try:
            if self.http.method != "POST":
                return msgspec.convert(dict(self.http.query), schema, strict=False)
            return msgspec.json.decode(await self.http.read(), type=schema)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise UserError(f"The request is not valid: {error}.") from None
        finally:
            self.gateway.driver.turn()

    async def wait_for_commit(self) -> None:
        try:
            await self.gateway.driver.durable()
        except UserError as error:
            raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, str(error)) from None

    def unique_id(self, *subject: object) -> bytes:
        """An identifier for something that this request creates. A repeat of the request gets the same one."""
        if not self.idempotency_key:
            return self.broker.services.host.random.randbytes(8)
        text = ascii((self.identity.owner, self.idempotency_key, subject))
        return hashlib.sha256(text.encode()).digest()[:8]

    def age_s(self, at: float | None) -> float | None:
        """Responses give times relative to now rather than dates, since a Pi's date may be wrong."""
        return None if at is None else round(self.clock.now - at, 3)

    def remaining_s(self, at: float | None) -> float | None:
        return None if at is None else round(at - self.clock.now, 3)

    def topic(self, device: str, type_name: str) -> str:
        return f"{self.fleet.site}/{device}/{type_name}"

    @property
    def may_see_site(self) -> bool:
        return self.identity.may_read_all(f"{self.fleet.site}/#")

    def may_see(self, device: str) -> bool:
        """A user may see a device if they may subscribe to all its topics. Pass `+` to ask about every device."""
        return self.identity.may_read_all(f"{self.fleet.site}/{device}/+")

    def check_device(self, name: str) -> str:
        """Returns `name`, if the user may see that device and it exists."""
        self.check_read(f"{self.fleet.site}/{name}/+")
        if not self.fleet.knows(name):
            raise NoSuchDevices(f"There is no device {name!r}. `wakepost status` lists them.")
        return name

    async def select(self, selector: Selector, removed: Iterable[str] = ()) -> list[str]:
        """The names that `selector` picks among the devices that the user may see, in their natural order.

        It may also pick those of `removed`, which need no longer be devices.
        """
        names = list(self.fleet.names().union(removed))
        if not self.may_see("+"):
            parts = in_slices(self.gateway, names)
            names = [name async for part in parts for name in part if self.may_see(name)]
        chosen = list(selector.pick(names, self.broker.authenticator.accounts.groups))
        keys = {
            name: natural_sort_key(name) async for part in in_slices(self.gateway, chosen) for name in part
        }
        return sorted(chosen, key=keys.__getitem__)

    def may_write(self, topic: str) -> bool:
        return self.identity.may_publish(self.broker.router.route(topic))

    def check_read(self, topic_filter: str) -> None:
        if not self.identity.may_read_all(topic_filter):
            raise ApiError(
                HTTPStatus.FORBIDDEN, f"You may not read {topic_filter}: {self.identity.describe_rights()}."
            )

    def check_write(self, topic: str) -> None:
        if not self.may_write(topic):
            raise ApiError(
                HTTPStatus.FORBIDDEN, f"You may not write to {topic}: {self.identity.describe_rights()}."
            )


async def paced(request: ApiRequest, items: Iterable[T]) -> AsyncIterator[T]:
    """Takes each item within a turn, and lets the event loop run every few milliseconds, however large they are."""
    driver, pause_at = request.gateway.driver, time.monotonic() + SLICE_S
    driver.turn()
    for item in items:
        yield item
        if time.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.monotonic() + SLICE_S
        driver.turn()


async def in_slices(gateway: Gateway, items: Sequence[T]) -> AsyncIterator[Sequence[T]]:
    """Yields `items` a slice at a time, and lets the event loop serve MQTT clients between slices.

    It is for items that each take little work, for which `paced` would cost more than they do.
    """
    for start in range(0, len(items), SLICE_SIZE):
        if start:
            await asyncio.sleep(0)
        gateway.driver.turn()
        yield items[start : start + SLICE_SIZE]
