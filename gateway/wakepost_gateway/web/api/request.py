"""The request object that every endpoint receives, with its argument parsing and permission checks."""

import asyncio
import hashlib
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import TypeVar

import msgspec
from aiohttp import web

from wakepost_gateway.broker.auth.identity import Identity
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.selector import NoSuchDevices, Selector, naturally_sorted
from wakepost_gateway.gateway import Gateway
from wakepost_gateway.net.pacing import device_names, in_slices
from wakepost_gateway.web.errors import ApiError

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
        self.driver = gateway.driver
        self.fleet = gateway.fleet
        self.broker = gateway.core.broker
        self.bridge = gateway.core.bridge
        self.clock = gateway.core.services.clock
        self.idempotency_key = http.headers.get("Idempotency-Key", "")
        self.driver.turn()

    async def arguments(self, schema: type[T]) -> T:
        try:
            if self.http.method != "POST":
                return msgspec.convert(dict(self.http.query), schema, strict=False)
            return msgspec.json.decode(await self.http.read(), type=schema)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise UserError(f"The request is not valid: {error}.") from None
        finally:
            self.driver.turn()

    async def wait_for_commit(self) -> None:
        try:
            await self.driver.durable()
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
        return self.identity.may_read_all(self.topic(device, "+"))

    def check_device(self, name: str) -> str:
        """Returns `name`, if the user may see that device and it exists."""
        self.check_read(self.topic(name, "+"))
        if not self.fleet.knows(name):
            raise NoSuchDevices(f"There is no device {name!r}. `wakepost status` lists them.")
        return name

    async def select(self, selector: Selector, removed: Iterable[str] = ()) -> list[str]:
        """The names that `selector` picks among the devices that the user may see, in their natural order.

        It may also pick those of `removed`, which need no longer be devices.
        """
        names = [*removed, *await device_names(self.driver)]
        if not self.may_see("+"):
            names = [
                name async for part in in_slices(self.driver, names) for name in part if self.may_see(name)
            ]
        groups = self.broker.authenticator.accounts.groups
        return await self.on_thread(lambda: naturally_sorted(selector.pick(names, groups)))

    async def on_thread(self, work: Callable[[], T]) -> T:
        """For long work that does not use the core."""
        try:
            return await asyncio.to_thread(work)
        finally:
            self.driver.turn()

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
