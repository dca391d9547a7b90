"""`wakepost update`: builds and checks an update for each kind of board selected, and hands them to the gateway."""

from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from typing import Any

from wakepost_gateway.config.units import format_size
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.selector import Selector
from wakepost_tools.api import Api
from wakepost_tools.flash.plan.update import UpdateBuilder
from wakepost_tools.operate.output import plural, print_json, print_line

MAX_NAMES_SHOWN = 5
MAX_SUMMARY_LENGTH = 200
# Why a device is left out, by the key under which the API lists it.
_LEFT_OUT = {
    "needs_usb": "its firmware cannot update over the air. Run `wakepost flash` over USB once",
    "not_reported": "it has not told the gateway what it runs yet. Try again after its next report",
}
# The options of `wakepost flash` that make a new identity, which an update keeps.
_NO_NEW_IDENTITY = {"replace": False} | dict.fromkeys(
    ["name", "provisioning", "broker_url", "broker_site", "broker_user", "broker_password_file", "broker_ca"]
)


@dataclass
class Prepared:
    packages: dict[bytes, int] = field(default_factory=dict)  # Each distinct one, and its index.
    offers: list[dict[str, Any]] = field(default_factory=list)  # As the API takes them.
    changes: dict[str, None] = field(default_factory=dict)  # What changes on any device, in order.
    up_to_date: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        return ", ".join(self.changes)[:MAX_SUMMARY_LENGTH]


def prepare(api: Api, selector: Selector, options: dict[str, Any], firmware: bool, quiet: bool) -> Prepared:
    """Raises `UserError` unless the update suits every selected board that can be updated at all."""
    left_out, listing = api.get_list("descriptions", **selector.as_arguments())
    kinds = list(listing)
    notes = [f"{name_some(left_out[key])}: {why}." for key, why in _LEFT_OUT.items() if left_out[key]]
    if not kinds:
        raise UserError("\n".join(["There is no device to update.", *notes]))
    builder, prepared = UpdateBuilder(options | _NO_NEW_IDENTITY, firmware), Prepared()
    by_outcome: dict[str, list[str]] = {}
    for kind in kinds:
        names = kind["devices"]
        try:
            built = builder.build(b64decode(kind["description"]), names, kind["configs"])
        except UserError as error:
            raise UserError(
                f"Nothing was sent, because it does not suit {name_some(names)}.\n{error}"
            ) from None
        if built is None:
            prepared.up_to_date += names
            continue
        index = prepared.packages.setdefault(built.package, len(prepared.packages))
        after = b64encode(built.after).decode()
        prepared.offers.append({"devices": names, "before": kind["id"], "after": after, "package": index})
        prepared.changes |= dict.fromkeys(built.summary.split(", "))
        outcome = f"{built.summary} ({format_size(len(built.package))}, build {built.build})"
        by_outcome.setdefault(outcome, []).extend(names)
    if prepared.up_to_date:
        by_outcome["already there, or on its way"] = prepared.up_to_date
    for outcome, names in by_outcome.items():
        print_line(f"{name_some(names)}: {outcome}", to_stderr=quiet)
    for note in notes:
        print_line(f"Left out {note}", "yellow", to_stderr=True)
    return prepared


def send(api: Api, prepared: Prepared, canary: int) -> Any:
    """Starts the rollout, and returns it."""
    packages = [b64encode(package).decode() for package in prepared.packages]
    return api.post(
        "rollouts", summary=prepared.summary, packages=packages, offers=prepared.offers, canary=canary
    )


def report_nothing_sent(prepared: Prepared, as_json: bool) -> None:
    count = sum(len(offer["devices"]) for offer in prepared.offers)
    if as_json:
        print_json({"number": None, "summary": prepared.summary, "total": count})
    else:
        print_line(
            f"It would go to {plural(count, 'device')}. Nothing was sent." if count else "Nothing to send."
        )


def name_some(names: list[str]) -> str:
    more = len(names) - MAX_NAMES_SHOWN
    return ", ".join(names[:MAX_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
