"""Every route of the API, grouped by who may use it. An endpoint that needs shared state is given it here."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib import import_module

from wakepost_gateway.web.api import accounts, alarms, events, history, overview, topics, uplink
from wakepost_gateway.web.api.devices import commands, config, listing, rollouts
from wakepost_gateway.web.api.devices.snapshot import SnapshotCache
from wakepost_gateway.web.api.request import ApiRequest
from wakepost_gateway.web.api.transfers import Transfers
from wakepost_gateway.web.guard import Guard

# An endpoint returns either an aiohttp response, or a value that is sent as JSON.
Endpoint = Callable[[ApiRequest], Awaitable[object]]


def public_routes(guard: Guard) -> dict[str, Endpoint]:
    """These need no login."""
    return {
        "GET /healthz": overview.health,
        "POST /api/login": partial(accounts.log_in, guard),
        "POST /api/logout": partial(accounts.log_out, guard),
    }


def user_routes(guard: Guard, snapshots: SnapshotCache) -> dict[str, Endpoint]:
    """These need a login, if the listener requires one."""
    transfers = Transfers()
    return {
        "GET /metrics": partial(_scrape, snapshots),
        "GET /api/status": partial(overview.status, snapshots),
        "POST /api/problems/dismiss": overview.dismiss,
        "GET /api/alarms": partial(alarms.list_alarms, transfers),
        "POST /api/alarms/acknowledge": alarms.acknowledge,
        "GET /api/events": events.list_events,
        "GET /api/devices": partial(listing.list_devices, snapshots, transfers),
        "GET /api/device": listing.show_device,
        "GET /api/commands": partial(commands.list_commands, transfers),
        "POST /api/commands": partial(commands.send_command, transfers),
        "POST /api/commands/withdraw": commands.withdraw_commands,
        "POST /api/config": partial(config.configure, transfers),
        "GET /api/history": history.show_chart,
        "GET /api/export": partial(history.download, guard, transfers),
        "GET /api/rollouts": partial(rollouts.list_rollouts, transfers),
        "GET /api/rollout": partial(rollouts.show, transfers),
        "POST /api/rollouts/cancel": rollouts.cancel,
        "GET /api/uplink": uplink.show,
        "GET /api/refused": partial(uplink.list_refused, transfers),
        "POST /api/refused/retry": uplink.retry,
        "POST /api/refused/discard": uplink.discard,
        "GET /api/topics": partial(topics.list_children, transfers),
        "GET /api/retained": partial(topics.list_retained, transfers),
        "DELETE /api/retained": topics.clear_retained,
        "POST /api/publish": partial(topics.publish, transfers),
        "GET /api/messages": topics.MessageStreams(guard).subscribe,
    }


def owner_routes() -> dict[str, Endpoint]:
    """These are served only on the Unix socket, which only the gateway's own system user can open."""
    transfers = Transfers()
    return {
        "POST /api/reload": accounts.reload,
        "DELETE /api/device": listing.remove_device,
        "POST /api/devices/remove": partial(listing.remove_devices, transfers),
        "GET /api/descriptions": partial(rollouts.list_descriptions, transfers),
        "POST /api/rollouts": partial(rollouts.start, transfers),
        "POST /api/rollouts/revert": rollouts.revert,
    }


async def _scrape(snapshots: SnapshotCache, request: ApiRequest) -> object:
    """prometheus-client is imported at the first request, which saves memory on a gateway that gets none."""
    await request.on_thread(partial(import_module, "wakepost_gateway.web.api.metrics"))
    from wakepost_gateway.web.api import metrics

    return await metrics.scrape(snapshots, request)
