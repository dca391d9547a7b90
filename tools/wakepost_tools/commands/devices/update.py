"""`wakepost update` and `wakepost rollout`: change devices over the air, and follow, cancel or revert that."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wakepost_tools.commands import config_option, json_option, wakepost
from wakepost_tools.commands.devices import DEVICES_HELP, devices_argument
from wakepost_tools.commands.devices.device_options import device_options, require_modules

if TYPE_CHECKING:
    from wakepost_gateway.fleet.selector import Selector

number_argument = click.argument("number", type=click.IntRange(min=1))
wait_option = click.option(
    "--wait", is_flag=True, help="Show progress until every device has finished. Fails unless all confirm."
)


@wakepost.command(epilog=DEVICES_HELP)
@config_option
@devices_argument()
@device_options
@click.option(
    "--firmware", is_flag=True, help="Send this release's firmware too.  [default, with no other change]"
)
@click.option(
    "--canary",
    metavar="N",
    type=click.IntRange(min=1),
    help="Update N devices first, go on once they have confirmed, and stop at the first rollback.",
)
@wait_option
@click.option("--dry-run", is_flag=True, help="Check and compile everything, and send nothing.")
@json_option
def update(
    selector: "Selector",
    firmware: bool,
    canary: int | None,
    wait: bool,
    dry_run: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Send firmware, drivers and settings over the air.

    Only what the options name is changed. A board that cannot run the update goes back by itself.

    \b
      wakepost update --all --canary 3 --wait
      wakepost update 'freezer-*' --sensor probe.py:pin=4
      wakepost update --group north --wifi yard --wifi-password-file new.txt
    """
    require_modules("mpy_cross")
    from wakepost_tools.api import Api
    from wakepost_tools.operate import rollouts, update

    api = Api.at(options["config_path"])
    prepared = update.prepare(api, selector, options, firmware, wait and not dry_run, quiet=as_json)
    if dry_run or not prepared.devices:
        update.report_nothing_sent(prepared, as_json)
    else:
        rollouts.report_start(api, update.send(api, prepared, canary or 0), wait, as_json)


@wakepost.group()
def rollout() -> None:
    """Follow, cancel or revert what `wakepost update` has started."""


@rollout.command("list")
@config_option
@json_option
def list_rollouts(config_path: Path, as_json: bool) -> None:
    """List the rollouts, newest first."""
    from wakepost_tools.api import Api
    from wakepost_tools.operate import rollouts

    rollouts.show_all(Api.at(config_path), as_json)


@rollout.command()
@config_option
@number_argument
@wait_option
@json_option
def show(config_path: Path, number: int, wait: bool, as_json: bool) -> None:
    """Show how far each device of a rollout has got."""
    from wakepost_tools.api import Api
    from wakepost_tools.operate import rollouts

    (rollouts.wait_for if wait else rollouts.show)(Api.at(config_path), number, as_json)


@rollout.command()
@config_option
@number_argument
def cancel(config_path: Path, number: int) -> None:
    """Withdraw a rollout from the devices that have not tried it yet."""
    from wakepost_tools.api import Api
    from wakepost_tools.operate import rollouts

    rollouts.cancel(Api.at(config_path), number)


@rollout.command()
@config_option
@number_argument
@wait_option
@json_option
def revert(config_path: Path, number: int, wait: bool, as_json: bool) -> None:
    """Cancel a rollout, and take the devices that have it back to what they ran before."""
    from wakepost_tools.api import Api
    from wakepost_tools.operate import rollouts

    api = Api.at(config_path)
    rollouts.report_start(api, api.post("rollouts/revert", number=number), wait, as_json)
