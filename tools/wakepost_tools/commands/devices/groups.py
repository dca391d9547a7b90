"""`wakepost group`: name sets of devices, for `--group` in other commands."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from wakepost_tools.commands import config_option, json_option, wakepost
from wakepost_tools.commands.devices import DEVICES_HELP, devices_argument

if TYPE_CHECKING:
    from wakepost_gateway.fleet.selector import Selector


@wakepost.group()
def group() -> None:
    """Put devices in groups. A device may be in several."""


@group.command("add", epilog=DEVICES_HELP)
@config_option
@click.argument("name", metavar="GROUP")
@devices_argument()
def add(config_path: Path, name: str, selector: "Selector") -> None:
    """Add devices to GROUP, which is made if it is new."""
    from wakepost_gateway.config.schema import load_config
    from wakepost_gateway.config.units import plural
    from wakepost_tools.provision import accounts

    config = load_config(config_path)
    chosen = accounts.select(config, selector)
    with accounts.editing(config) as edited:
        accounts.join_groups(edited, chosen, [name])
    click.echo(f"{name} has {plural(len(edited.groups.get(name, ())), 'device')}.")


@group.command("remove", epilog=DEVICES_HELP)
@config_option
@click.argument("name", metavar="GROUP")
@devices_argument()
def remove(config_path: Path, name: str, selector: "Selector") -> None:
    """Take devices out of GROUP. With --all the group is gone, and its devices stay."""
    from wakepost_gateway.config.schema import load_config
    from wakepost_gateway.config.units import plural
    from wakepost_tools.provision import accounts

    with accounts.editing(load_config(config_path)) as edited:
        if name not in edited.groups:
            raise accounts.no_such_account("group", name, list(edited.groups))
        edited.leave_group(name, selector.pick(edited.groups[name], edited.groups))
    click.echo(f"{name} has {plural(len(edited.groups.get(name, ())), 'device')}.")


@group.command("list")
@config_option
@json_option
def list_groups(config_path: Path, as_json: bool) -> None:
    """List the groups. `wakepost status --group G` shows one's devices."""
    from wakepost_gateway.config.schema import load_config
    from wakepost_tools.operate.output import print_json, print_table
    from wakepost_tools.provision.accounts import read_accounts

    groups = sorted(read_accounts(load_config(config_path)).groups.items())
    if as_json:
        print_json([{"name": name, "devices": sorted(members)} for name, members in groups])
    elif groups:
        print_table(("GROUP", "DEVICES"), [(name, f"{len(members):,}") for name, members in groups])
    else:
        click.echo("There are no groups yet. `wakepost group add GROUP DEVICES` makes one.", err=True)
