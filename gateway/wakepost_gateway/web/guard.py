"""Who may use a listener.

A page from another site is turned away by its `Origin`, and one that rebinds its name to loopback by its `Host`.
Beyond loopback, TLS and the login do that work. A login is a token that the page must attach itself. It is no
cookie, which a browser would also send to every other port of the same host.
"""

import asyncio
import secrets
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

from aiohttp import BasicAuth, web

from wakepost_gateway.broker.auth.identity import ANONYMOUS, Identity, UserIdentity
from wakepost_gateway.config.urls import is_loopback
from wakepost_gateway.config.web import WebSettings
from wakepost_gateway.gateway import Gateway
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.web.api.request import ApiError

TOKEN_IDLE_S = 7 * 86_400
TOKENS_A_USER = 20


class Token(NamedTuple):
    name: str
    identity: Identity  # A change to the account replaces this object, and so ends the token.
    used_at: float


class Guard:
    def __init__(self, gateway: Gateway, settings: WebSettings | None) -> None:
        """With no settings it guards the Unix socket, which only the gateway's owner can open."""
        self._gateway = gateway
        self._access = gateway.core.broker.authenticator
        self._clock = gateway.core.services.clock
        self._settings = settings
        self._hosts = {host.lower() for host in settings.hosts} if settings else set()
        self._tokens: dict[str, Token] = {}

    @property
    def needs_login(self) -> bool:
        if self._settings is None:
            return False
        return bool(self._access.accounts.users or self._hosts) or not self._settings.address.loopback

    def check_host(self, request: web.Request) -> None:
        if self._settings is not None and self._settings.address.loopback:
            host = _hostname(f"//{request.host}")
            if not is_loopback(host) and host not in self._hosts:
                advice = "If a proxy serves it under that name, add the name to `hosts` under [web]."
                raise ApiError(HTTPStatus.FORBIDDEN, f"This gateway does not answer to {host!r}. {advice}")

    def check_origin(self, request: web.Request) -> None:
        own = f"{request.scheme}://{request.host}"
        origin = request.headers.get("Origin", own)
        foreign = origin != own and _hostname(origin) not in self._hosts
        if foreign or request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            raise ApiError(HTTPStatus.FORBIDDEN, "Pages from other sites may not use this API.")
        if request.method == "POST" and request.content_type != "application/json":
            raise ApiError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send JSON, as application/json.")

    async def identify(self, request: web.Request) -> Identity:
        if not self.needs_login:
            return ANONYMOUS
        authorization = request.headers.get("Authorization", "")
        if token := self._tokens.get(_bearer(request)):
            self._gateway.driver.turn()
            if self._access.identity_of(token.name) is token.identity and not self._is_stale(token):
                self._tokens[_bearer(request)] = token._replace(used_at=self._clock.now)
                return token.identity
        try:
            basic = BasicAuth.decode(authorization, "utf-8")
        except ValueError:
            advice = "" if self._access.accounts.users else " Add a user with `wakepost user add NAME`."
            raise ApiError(HTTPStatus.UNAUTHORIZED, f"This gateway needs a login.{advice}") from None
        return await self._check_password(request, basic.login, basic.password)

    def still_admits(self, identity: Identity) -> bool:
        if identity is ANONYMOUS:
            return not self.needs_login
        return self._access.identity_of(user_name(identity)) is identity

    async def log_in(self, request: web.Request, name: str, password: str) -> str:
        identity = await self._check_password(request, name, password)
        own = sorted((token.used_at, key) for key, token in self._tokens.items() if token.name == name)
        for _, key in own[: 1 - TOKENS_A_USER]:
            del self._tokens[key]
        key = secrets.token_urlsafe()
        self._tokens[key] = Token(name, identity, self._clock.now)
        return key

    def log_out(self, request: web.Request) -> None:
        self._tokens.pop(_bearer(request), None)

    def _is_stale(self, token: Token) -> bool:
        return self._clock.now > token.used_at + TOKEN_IDLE_S

    async def _check_password(self, request: web.Request, name: str, password: str) -> Identity:
        verdicts: asyncio.Queue[Identity | ProtocolError] = asyncio.Queue()
        address = request.remote or "this machine"
        self._gateway.driver.turn()
        self._access.log_in(name, password.encode(), address, verdicts.put_nowait)
        verdict = await verdicts.get()
        if isinstance(verdict, UserIdentity):
            return verdict
        if not isinstance(verdict, ProtocolError):
            verdict = ProtocolError(reasons.NOT_AUTHORIZED, "a device's secret is not a login")
        self._gateway.driver.turn()
        text = f"a web login failed: {verdict.detail} (from {address})"
        self._gateway.core.services.events.emit("refusal", text, "", verdict.reason_code)
        if verdict.reason_code in (reasons.CONNECTION_RATE_EXCEEDED, reasons.SERVER_BUSY):
            raise ApiError(HTTPStatus.TOO_MANY_REQUESTS, "Too many logins have been tried. Wait a minute.")
        raise ApiError(HTTPStatus.UNAUTHORIZED, "The name or the password is wrong.")


def user_name(identity: Identity) -> str:
    return identity.owner.removeprefix("user ")


def _bearer(request: web.Request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
