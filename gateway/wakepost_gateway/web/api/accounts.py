"""Endpoints for logging in and out, and for reloading the accounts."""

from wakepost_gateway.web.api.request import ApiRequest, Arguments
from wakepost_gateway.web.guard import Guard


class Credentials(Arguments):
    name: str
    password: str


async def log_in(guard: Guard, request: ApiRequest) -> object:
    credentials = await request.arguments(Credentials)
    return {"token": await guard.log_in(request.http, credentials.name, credentials.password)}


async def log_out(guard: Guard, request: ApiRequest) -> object:
    guard.log_out(request.http)
    return {}


async def reload(request: ApiRequest) -> object:
    await request.gateway.reload()
    return {}
