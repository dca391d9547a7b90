"""What the endpoints that send something to devices share: choosing them, checking them all, and then sending."""

from collections.abc import Callable
from typing import Any, TypeVar

from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.fleet import Condition
from wakepost_gateway.fleet.selector import Selector
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.net.pacing import paced
from wakepost_gateway.web.api.request import ApiRequest
from wakepost_gateway.web.api.transfers import Transfers

MAX_REASONS_SHOWN = 5
MAX_REQUEST_BYTES = 4_000_000  # The dashboard names each of the devices that the user has confirmed.

T = TypeVar("T")

# Given a device's name, returns a function that sends it its message, and the fields of its answer. Raises `UserError`
# if the device cannot take it. The function is None if an earlier copy of the same request has already sent it.
Prepared = tuple[Callable[[], object] | None, dict[str, Any]]
Prepare = Callable[[str], Prepared]


class Targets(Selector, kw_only=True):
    """Either one `device`, or a selector. There is no default, so that nothing goes to every device by mistake."""

    device: str | None = None

    def __post_init__(self) -> None:
        if (self.device is None) == self.is_empty:
            raise ValueError("give either device, or one of devices, group and all")


async def read_targets(transfers: Transfers, request: ApiRequest, schema: type[T]) -> T:
    return await transfers.read_arguments(request, schema, MAX_REQUEST_BYTES)


async def send_to_one(request: ApiRequest, name: str, prepare: Prepare) -> dict[str, Any]:
    request.check_device(name)
    send, answer = prepare(name)
    if send is not None:
        send()
    await request.wait_for_commit()
    return answer


async def send_to_many(request: ApiRequest, names: list[str], prepare: Prepare) -> dict[str, Any]:
    """Sends to none unless all can take it. After that only a full quota can refuse one, and the answer lists those."""
    reasons = {}
    async for name in paced(request.driver, names):
        try:
            prepare(name)
        except UserError as error:
            reasons[name] = str(error)
    if reasons:
        raise UserError(f"Nothing was sent, because {_describe_refusals(reasons, len(names))}")
    last_wake_in_s = expires_in_s = may_expire = 0
    async for name in paced(request.driver, names):
        try:  # It is prepared afresh, since other clients have been served meanwhile.
            send, answer = prepare(name)
            if send is not None:
                send()
            last_wake_in_s = max(last_wake_in_s, answer["wake_in_s"] or 0)
            expires_in_s = max(expires_in_s, answer.get("expires_in_s", 0))
            may_expire += "warning" in answer
        except (UserError, Refusal) as error:
            reasons[name] = error.detail if isinstance(error, Refusal) else str(error)
    await request.wait_for_commit()
    return {
        "queued": len(names) - len(reasons),
        "refused": reasons,
        "last_wake_in_s": last_wake_in_s,
        "expires_in_s": expires_in_s or None,
        "may_expire": may_expire,
    }


def _describe_refusals(reasons: dict[str, str], total: int) -> str:
    shown = [f"{name}: {reason}" for name, reason in list(reasons.items())[:MAX_REASONS_SHOWN]]
    return f"{len(reasons):,} of {total:,} devices cannot take it.\n" + "\n".join(shown)


def next_wake(request: ApiRequest, condition: Condition) -> dict[str, Any]:
    return {"status": condition.status, "wake_in_s": request.remaining_s(condition.due_at)}
