"""`wakepost update`: builds and checks an update for each kind of board selected, and hands them to the gateway."""

from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from typing import Any

from wakepost_gateway.config.units import format_size, plural
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.selector import Selector
from wakepost_gateway.fleet.updates.queues import MAX_QUEUED
from wakepost_gateway.store.blobs import blob_id
from wakepost_tools.api import Api
from wakepost_tools.flash.plan.update import Update, UpdateBuilder
from wakepost_tools.operate.output import name_some, print_json, print_line
from wakepost_tools.operate.waiting import PATIENCE_S, poll

MAX_SUMMARY_LENGTH = 200
# Why a device is left out, by the key under which the API lists it.
_LEFT_OUT = {
    "needs_usb": "its firmware cannot update over the air. Run `wakepost flash` over USB once",
    "no_login": "only a device that logs in is offered updates. Run `wakepost flash` over USB once",
    "other_firmware": "it has not reported as Wakepost's firmware does",
    "queue_full": f"{MAX_QUEUED} updates already wait for it, which is the limit. `wakepost rollout cancel` makes room",
}
_NOT_REPORTED = (
    "an update is built from what a board reports, and there is no report yet. "
    "`wakepost update NAME --wait` sends it after the first"
)
_OFFERED_LATER = "not reported yet. Each gets it at its first report, if it is set up like one of those"
# The options of `wakepost flash` that make a new identity, which an update keeps.
_NO_NEW_IDENTITY = {"replace": False} | dict.fromkeys(
    ["name", "provisioning", "broker_url", "broker_site", "broker_user", "broker_password_file", "broker_ca"]
)


@dataclass
class Prepared:
    devices: list[str] = field(default_factory=list)
    packages: dict[bytes, int] = field(default_factory=dict)  # Each distinct one, and its index.
    offers: dict[str, dict[str, Any] | None] = field(default_factory=dict)  # As the API takes them.
    changes: dict[str, None] = field(default_factory=dict)  # What changes on any device, in order.

    @property
    def summary(self) -> str:
        return ", ".join(self.changes)[:MAX_SUMMARY_LENGTH]

    def add(self, description_id: str, built: Update, names: list[str]) -> None:
        index = self.packages.setdefault(built.package, len(self.packages))
        self.offers[description_id] = {"package": index, "after": b64encode(built.after).decode()}
        self.changes |= dict.fromkeys(built.summary.split(", "))
        self.devices += names


def prepare(
    api: Api, selector: Selector, options: dict[str, Any], firmware: bool, wait: bool, quiet: bool
) -> Prepared:
    """Raises `UserError` unless the update suits every selected board that can be updated at all."""
    builder, prepared = UpdateBuilder(options | _NO_NEW_IDENTITY, firmware), Prepared()
    listing, kinds = _describe(api, selector, wait)
    unreported = listing["others"].get("not_reported", [])
    configs = {name: config for config, names in listing["configs"] for name in names}
    by_outcome: dict[str, list[str]] = {}
    for kind in kinds:
        names = kind["devices"] + unreported  # Any of those may turn out to be of this kind.
        try:
            own_configs = {name: configs[name] for name in names if name in configs}
            built = builder.build(b64decode(kind["description"]), names, own_configs)
        except UserError as error:
            unsuited = name_some(kind["devices"])
            raise UserError(f"Nothing was sent, because it does not suit {unsuited}.\n{error}") from None
        if built is None:
            prepared.offers[kind["id"]], outcome = None, "already there, or on its way"
        else:
            prepared.add(kind["id"], built, kind["devices"])
            outcome = f"{built.summary} ({format_size(len(built.package))}, build {built.build})"
            if unreported and builder.build(built.after, names) is None:
                prepared.offers.setdefault(blob_id(built.after), None)
        by_outcome.setdefault(outcome, []).extend(kind["devices"])
    if unreported and prepared.devices:
        prepared.devices += unreported
        by_outcome[_OFFERED_LATER] = unreported
    for outcome, names in by_outcome.items():
        print_line(f"{name_some(names)}: {outcome}", to_stderr=quiet)
    for note in _left_out(listing["others"], sends_any=bool(prepared.devices)):
        print_line(f"Left out {note}", "yellow", to_stderr=True)
    return prepared


def send(api: Api, prepared: Prepared, canary: int) -> Any:
    """Starts the rollout, and returns it."""
    return api.post(
        "rollouts",
        summary=prepared.summary,
        devices=prepared.devices,
        packages=[b64encode(package).decode() for package in prepared.packages],
        offers=prepared.offers,
        canary=canary,
    )


def report_nothing_sent(prepared: Prepared, as_json: bool) -> None:
    count = len(prepared.devices)
    if as_json:
        print_json({"number": None, "summary": prepared.summary, "total": count})
    else:
        print_line(
            f"It would go to {plural(count, 'device')}. Nothing was sent." if count else "Nothing to send."
        )


def _describe(api: Api, selector: Selector, wait: bool) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The API's listing, and its descriptions. With `wait`, it waits until at least one board has given its own."""

    def fetch() -> tuple[dict[str, Any], list[dict[str, Any]]]:
        listing, kinds = api.get_list("descriptions", **selector.as_arguments())
        return listing, list(kinds)

    listing, kinds = fetch()
    if wait and not kinds and (unreported := listing["others"].get("not_reported")):
        print_line(
            f"Waiting for a first report from {name_some(unreported)}. Ctrl-C sends nothing.", to_stderr=True
        )
        listing, kinds = next(
            (listing, kinds)
            for listing, kinds in poll(fetch, PATIENCE_S)
            if kinds or "not_reported" not in listing["others"]
        )
    if not kinds:
        raise UserError(
            "\n".join(["There is no device to update.", *_left_out(listing["others"], sends_any=False)])
        )
    return listing, kinds


def _left_out(others: dict[str, list[str]], sends_any: bool) -> list[str]:
    reasons = _LEFT_OUT if sends_any else _LEFT_OUT | {"not_reported": _NOT_REPORTED}
    return [f"{name_some(others[key])}: {why}." for key, why in reasons.items() if key in others]
