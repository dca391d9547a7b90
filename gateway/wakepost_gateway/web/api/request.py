"""What every endpoint works with: the caller's rights, checked arguments, and errors that carry their status."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from http import HTTPStatus
from typing import TYPE_CHECKING, TypeVar

import msgspec
from aiohttp import web

from wakepost_gateway.broker.auth.identity import Identity
from wakepost_gateway.errors import UserError
from wakepost_gateway.gateway import Gateway

if TYPE_CHECKING:
    from wakepost_gateway.web.site import Site

SLICE = 500

T = TypeVar("T")


class ApiError(UserError):
    def __init__(self, status: HTTPStatus, text: str) -> None:
        super().__init__(text)
        self.status = status


class Arguments(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A query string, or the JSON body of a POST."""


class ApiRequest:
    def __init__(self, site: "Site", request: web.Request, identity: Identity) -> None:
        self.site = site
        self.request = request
        self.identity = identity
        self.gateway = site.gateway
        self.fleet = site.gateway.fleet
        self.broker = site.gateway.core.broker
        self.bridge = site.gateway.core.bridge
        self.clock = site.gateway.core.services.clock
        self.gateway.driver.turn()

    async def arguments(self, kind: type[T]) -> T:
        try:
            if self.request.method != "POST":
                return msgspec.convert(dict(self.request.query), kind, strict=False)
            return msgspec.json.decode(await self.request.read(), type=kind)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise UserError(f"The request is not valid: {error}.") from None
        finally:
            self.gateway.driver.turn()

    async def durable(self) -> None:
        try:
            await self.gateway.driver.durable()
        except UserError as error:
            raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, str(error)) from None

    def age_s(self, moment: float | None) -> float | None:
        """Answers give ages and not dates, since a Pi's date may be wrong."""
        return None if moment is None else round(self.clock.now - moment, 3)

    def left_s(self, moment: float | None) -> float | None:
        return None if moment is None else round(moment - self.clock.now, 3)

    def may_see(self, device: str) -> bool:
        """A device is shown to whoever may read all of its types. `+` stands for every device."""
        return self.identity.may_subscribe(f"{self.fleet.site}/{device}/+")

    def check_read(self, topic_filter: str) -> None:
        if not self.identity.may_subscribe(topic_filter):
            raise ApiError(
                HTTPStatus.FORBIDDEN, f"You may not read {topic_filter}: {self.identity.describe_rights()}."
            )

    def check_write(self, topic: str) -> None:
        if not self.identity.may_publish(self.broker.router.route(topic)):
            raise ApiError(
                HTTPStatus.FORBIDDEN, f"You may not write to {topic}: {self.identity.describe_rights()}."
            )


async def slices(gateway: Gateway, items: Sequence[T]) -> AsyncIterator[Sequence[T]]:
    """For long work, which must not hold up the broker: it gets a turn between the slices."""
    for start in range(0, len(items), SLICE):
        if start:
            await asyncio.sleep(0)
        gateway.driver.turn()
        yield items[start : start + SLICE]
