"""Authenticates HTTP requests, and protects the API from other web sites.

The `Origin` check refuses requests that another site's page makes. On loopback, the `Host` check also refuses DNS
rebinding; on other addresses, TLS and the mandatory login prevent it. The dashboard logs in with a bearer token
rather than a cookie, because a browser would send a cookie to every other port of the same host too.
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
from wakepost_gateway.store.accounts import UnreadableAccounts
from wakepost_gateway.web.errors import ApiError

TOKEN_IDLE_TIMEOUT_S = 7 * 86_400
MAX_TOKENS_PER_USER = 20


class Token(NamedTuple):
    name: str
    identity: Identity  # Changing the account replaces this object, which invalidates the token.
    used_at: float


class Guard:
    """The access checks and login tokens of one listening socket."""

    def __init__(self, gateway: Gateway, settings: WebSettings | None) -> None:
        """`settings` is None for the Unix socket, which needs no login."""
        self._gateway = gateway
        self._authenticator = gateway.core.broker.authenticator
        self._clock = gateway.core.services.clock
        self._settings = settings
        self._hosts = {host.lower() for host in settings.hosts} if settings else set()
        self._tokens: dict[str, Token] = {}

    @property
    def needs_login(self) -> bool:
        if self._settings is None:
            return False
        if isinstance(self._authenticator.accounts, UnreadableAccounts):
            return True
        return (
            self._authenticator.accounts.has_had_users
            or bool(self._hosts)
            or not self._settings.address.loopback
        )

    def check_host(self, request: web.Request) -> None:
        if self._settings is not None and self._settings.address.loopback:
            host = _hostname(f"//{request.host}")
            if not is_loopback(host) and host not in self._hosts:
                advice = "If a proxy serves it under that name, add the name to `hosts` under [web]."
                raise ApiError(
                    HTTPStatus.FORBIDDEN, f"This gateway does not serve the host name {host!r}. {advice}"
                )

    def check_origin(self, request: web.Request) -> None:
        own_origin = f"{request.scheme}://{request.host}"
        origin = request.headers.get("Origin", own_origin)
        is_cross_origin = origin != own_origin and _hostname(origin) not in self._hosts
        if is_cross_origin or request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            raise ApiError(HTTPStatus.FORBIDDEN, "Pages from other sites may not use this API.")
        if request.method == "POST" and request.content_type != "application/json":
            raise ApiError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send JSON, as application/json.")

    async def identify(self, request: web.Request) -> Identity:
        """Checks the request's bearer token or Basic credentials. Raises `ApiError` if they are needed and bad."""
        if not self.needs_login:
            return ANONYMOUS
        authorization = request.headers.get("Authorization", "")
        if token := self._tokens.get(_bearer_token(request)):
            self._gateway.driver.turn()
            if self._authenticator.identity_of(token.name) is token.identity and not self._has_expired(token):
                self._tokens[_bearer_token(request)] = token._replace(used_at=self._clock.now)
                return token.identity
        try:
            basic = BasicAuth.decode(authorization, "utf-8")
        except ValueError:
            advice = (
                "" if self._authenticator.accounts.users else " Add a user with `wakepost user add NAME`."
            )
            raise ApiError(HTTPStatus.UNAUTHORIZED, f"This gateway needs a login.{advice}") from None
        return await self._check_password(request, basic.login, basic.password)

    def is_still_valid(self, identity: Identity) -> bool:
        """Whether a long-running request may continue: the accounts may have changed since it was identified."""
        if identity is ANONYMOUS:
            return not self.needs_login
        return self._authenticator.identity_of(user_name(identity)) is identity

    async def log_in(self, request: web.Request, name: str, password: str) -> str:
        """Returns a new token. If the user has too many, the least recently used is revoked."""
        identity = await self._check_password(request, name, password)
        oldest_first = sorted(
            (token.used_at, key) for key, token in self._tokens.items() if token.name == name
        )
        for _, key in oldest_first[: 1 - MAX_TOKENS_PER_USER]:
            del self._tokens[key]
        key = secrets.token_urlsafe()
        self._tokens[key] = Token(name, identity, self._clock.now)
        return key

    def log_out(self, request: web.Request) -> None:
        self._tokens.pop(_bearer_token(request), None)

    def _has_expired(self, token: Token) -> bool:
        return self._clock.now > token.used_at + TOKEN_IDLE_TIMEOUT_S

    async def _check_password(self, request: web.Request, name: str, password: str) -> Identity:
        results: asyncio.Queue[Identity | ProtocolError] = asyncio.Queue()
        address = request.remote or "this machine"
        self._gateway.driver.turn()
        self._authenticator.log_in(name, password.encode(), address, results.put_nowait)
        result = await results.get()
        if isinstance(result, UserIdentity):
            return result
        if not isinstance(result, ProtocolError):
            result = ProtocolError(reasons.NOT_AUTHORIZED, "a device's secret is not a login")
        self._gateway.driver.turn()
        text = f"a web login failed: {result.detail} (from {address})"
        self._gateway.core.services.events.emit("refusal", text, "", result.reason_code)
        if result.reason_code in (reasons.CONNECTION_RATE_EXCEEDED, reasons.SERVER_BUSY):
            raise ApiError(HTTPStatus.TOO_MANY_REQUESTS, "Too many logins have been tried. Wait a minute.")
        raise ApiError(HTTPStatus.UNAUTHORIZED, "The name or the password is wrong.")


def user_name(identity: Identity) -> str:
    return identity.owner.removeprefix("user ")


def _bearer_token(request: web.Request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
