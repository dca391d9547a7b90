"""`wakepost device`: manage which devices may log in to the gateway."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from wakepost_gateway.errors import UserError
from wakepost_tools.commands import config_option, json_option, wakepost
from wakepost_tools.commands.devices import DEVICES_HELP, devices_argument
from wakepost_tools.prompts import has_terminal

if TYPE_CHECKING:
    from wakepost_gateway.config.schema import Config
    from wakepost_gateway.fleet.selector import Selector


def _load(config_path: Path) -> "Config":
    from wakepost_gateway.config.schema import load_config

    return load_config(config_path)


@wakepost.group()
def device() -> None:
    """Add, list and decommission devices."""


@device.command("add")
@config_option
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@click.option("-g", "--group", "groups", metavar="G", multiple=True, help="Put the devices in this group.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="The file or folder to write to, or - for stdout.  [default: NAME.provisioning.toml]",
)
@click.option(
    "--host",
    help="The host name that the device connects to.  [default: the first in the gateway's certificate]",
)
@click.option("--replace", is_flag=True, help="Give an existing device a new secret.")
def add_device(
    config_path: Path,
    names: tuple[str, ...],
    groups: tuple[str, ...],
    output: Path | None,
    host: str | None,
    replace: bool,
) -> None:
    """Register devices, and write a provisioning file for each.

    `wakepost flash` takes those files on another machine.
    """
    from wakepost_tools.provision import accounts
    from wakepost_tools.provision.files import refuse_to_overwrite, write_all_private
    from wakepost_tools.provision.provisioning import new_secret, provisioning_for

    config, secrets = _load(config_path), {name: new_secret() for name in names}
    first = provisioning_for(config, names[0], secrets[names[0]], host)
    texts = {name: first.for_device(name, secret).to_toml() for name, secret in secrets.items()}
    paths = _provisioning_paths(list(secrets), output)
    with accounts.editing(config) as edited:
        for name, secret in secrets.items():
            accounts.add_device(edited, name, secret, replace)
        accounts.join_groups(edited, names, groups)
        for path in paths.values():
            if path == output or not replace:
                refuse_to_overwrite(path, "Delete it, or choose another with --output.")
        # Write the secrets before the accounts are saved, so that a failed write registers nothing.
        write_all_private({path: texts[name].encode() for name, path in paths.items()})
        if not paths:
            click.echo(texts[names[0]], nl=False)
    if len(paths) == 1:
        click.echo(f"Added {names[0]}. Take {paths[names[0]]} to the computer with the board, and run:")
        click.echo(f"  wakepost flash --provisioning {paths[names[0]].name}")
    elif paths:
        files = (output or Path()) / "*.provisioning.toml"
        click.echo(f"Added {len(paths):,} devices. Take {files} to the computer with the boards, and run:")
        click.echo("  wakepost flash *.provisioning.toml")


def _provisioning_paths(names: list[str], output: Path | None) -> dict[str, Path]:
    """The file to write for each device. There are none if the output is standard output."""
    if str(output) == "-":
        if len(names) > 1:
            raise UserError("Each device needs a file of its own. Give --output a folder.")
        return {}
    if output and len(names) == 1 and not output.is_dir():
        return {names[0]: output}
    return {name: (output or Path()) / f"{name}.provisioning.toml" for name in names}


@device.command("list", epilog=DEVICES_HELP)
@config_option
@devices_argument(required=False)
@json_option
def list_devices(config_path: Path, selector: "Selector", as_json: bool) -> None:
    """List the devices that may log in. `wakepost status` shows their state."""
    from wakepost_tools.operate.output import print_json
    from wakepost_tools.provision.accounts import read_accounts

    accounts = read_accounts(_load(config_path))
    names = sorted(selector.pick(accounts.devices, accounts.groups))
    if as_json:
        print_json([{"name": name} for name in names])
    elif names:
        click.echo("\n".join(names))
    else:
        click.echo("There are no devices yet. `wakepost flash` or `wakepost device add` makes one.", err=True)


_PURGED = (
    "its history of readings, its alarm log with the acknowledgement notes, "
    "and its messages that wait for the cloud or that the cloud refused"
)


@device.command("remove", epilog=DEVICES_HELP)
@config_option
@devices_argument()
@click.option("-y", "--yes", is_flag=True, help="Do not ask before removing several.")
@click.option(
    "--purge/--no-purge",
    default=None,
    help=f"Also delete {_PURGED}.  [default: ask, or with no terminal keep them]",
)
def remove(config_path: Path, selector: "Selector", purge: bool | None, yes: bool) -> None:
    """Revoke devices, and clear their state.

    A device's session and its retained topics are cleared, in the cloud too.
    """
    from wakepost_tools.operate.output import name_some
    from wakepost_tools.provision.accounts import no_such_account, read_accounts, remove_devices, select
    from wakepost_tools.provision.files import check_owner

    config = _load(config_path)
    check_owner(config.data_dir)
    if not (names := [selector.single_name] if selector.single_name else sorted(select(config, selector))):
        raise UserError("There are no devices.")
    shown = name_some(names)
    if len(names) > 1 and not yes:
        if not has_terminal():
            raise UserError(f"This would remove {shown}. Add --yes to do so.")
        click.confirm(f"Remove {shown}? Each will need `wakepost flash` over USB to come back.", abort=True)
    if purge is None and has_terminal():
        purge = click.confirm(f"Removing {shown}. Also delete, for good, {_PURGED}?")
    if not remove_devices(config, names, bool(purge)):
        raise no_such_account("device", names[0], list(read_accounts(config).devices))
    if purge:
        click.echo(f"Removed {shown}, {_PURGED}.")
    else:
        name = selector.single_name or "NAME"
        click.echo(f"Removed {shown}. `wakepost device remove {name} --purge` also deletes {_PURGED}.")
