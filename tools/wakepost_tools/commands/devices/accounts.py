"""`wakepost device` and `wakepost user`: manage who may log in to the gateway."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from wakepost_gateway.errors import UserError
from wakepost_tools.commands import config_option, json_option, wakepost
from wakepost_tools.prompts import FILE, has_terminal, read_secret

if TYPE_CHECKING:
    from wakepost_gateway.config.schema import Config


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
    from wakepost_tools.provision.files import refuse_to_overwrite, write_private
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
        for name, path in paths.items():
            write_private(path, texts[name].encode())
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


@device.command("list")
@config_option
@json_option
def list_devices(config_path: Path, as_json: bool) -> None:
    """List the devices that may log in. `wakepost status` shows their state."""
    from wakepost_tools.provision.accounts import read_accounts

    names = sorted(read_accounts(_load(config_path)).devices)
    if as_json or names:
        click.echo(json.dumps([{"name": name} for name in names]) if as_json else "\n".join(names))
    else:
        click.echo("There are no devices yet. `wakepost flash` or `wakepost device add` makes one.", err=True)


@device.command("remove")
@config_option
@click.argument("name")
@click.option(
    "--purge/--no-purge",
    default=None,
    help="Also delete its messages that wait for the cloud.  [default: ask, or with no terminal keep them]",
)
def remove_device(config_path: Path, name: str, purge: bool | None) -> None:
    """Revoke a device, and delete its data.

    Its session and its retained topics are cleared, in the cloud too.
    """
    from wakepost_tools import api
    from wakepost_tools.provision.accounts import no_such_account, read_accounts
    from wakepost_tools.provision.files import check_owner

    config = _load(config_path)
    check_owner(config.data_dir)
    if purge is None and config.bridge is not None and has_terminal():
        purge = click.confirm(f"Also delete any messages from {name} that still wait for the cloud?")
    if not api.remove_device(config, name, bool(purge)):
        raise no_such_account("device", name, list(read_accounts(config).devices))
    click.echo(f"Removed {name}{', and its messages that waited for the cloud' if purge else ''}.")
    if purge is None and config.bridge is not None:
        click.echo(
            f"Any messages that it left still go to the cloud. `wakepost device remove {name} --purge` deletes them."
        )


@wakepost.group()
def user() -> None:
    """Add, list and remove the logins of people and programs."""


@user.command("add")
@config_option
@click.argument("name")
@click.option("--read", metavar="FILTER", multiple=True, help="Topics to subscribe to.  [default: SITE/#]")
@click.option("--write", metavar="FILTER", multiple=True, help="Topics to publish to.  [default: none]")
@click.option(
    "--password-file", type=FILE, help="A file with the password, or - for stdin. Or set WAKEPOST_PASSWORD."
)
@click.option(
    "--replace", is_flag=True, help="Give an existing user a new password, and new rights if any are given."
)
def add_user(
    config_path: Path,
    name: str,
    read: tuple[str, ...],
    write: tuple[str, ...],
    password_file: Path | None,
    replace: bool,
) -> None:
    """Add a user. With neither --read nor --write, it may read the whole site and write nothing."""
    from wakepost_tools.provision import accounts

    config = _load(config_path)
    existing = accounts.read_accounts(config)
    accounts.check_user(existing, name, (*read, *write), replace)  # Fail before asking for the password.
    if not read and not write:
        old = existing.users.get(name)
        read, write = (old.read, old.write) if old else ((f"{config.site}/#",), ())
    if (password := read_secret(password_file, "WAKEPOST_PASSWORD")) is None:
        if not has_terminal():
            raise UserError("There is no terminal to ask for the password. Use --password-file.")
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True)
    account = accounts.new_user(password, read, write)
    with accounts.editing(config) as edited:
        accounts.add_user(edited, name, account, replace)
    click.echo(f"{name} {_describe_rights(read, write)}.")


@user.command("list")
@config_option
@json_option
def list_users(config_path: Path, as_json: bool) -> None:
    """List the users and their rights."""
    from wakepost_tools.provision.accounts import read_accounts

    users = sorted(read_accounts(_load(config_path)).users.items())
    if as_json:
        click.echo(
            json.dumps([{"name": name, "read": each.read, "write": each.write} for name, each in users])
        )
        return
    for name, each in users:
        click.echo(f"{name} {_describe_rights(each.read, each.write)}")


@user.command("remove")
@config_option
@click.argument("name")
def remove_user(config_path: Path, name: str) -> None:
    """Remove a user, and disconnect its clients."""
    from wakepost_tools.provision.accounts import editing, no_such_account

    with editing(_load(config_path)) as edited:
        if edited.users.pop(name, None) is None:
            raise no_such_account("user", name, list(edited.users))
    click.echo(f"Removed {name}.")
    if not edited.users:
        click.echo(
            "That was the last user. The dashboard stays locked until `wakepost user add NAME` makes another."
        )


def _describe_rights(read: tuple[str, ...], write: tuple[str, ...]) -> str:
    return f"may read {', '.join(read) or 'nothing'} and write {', '.join(write) or 'nothing'}"
