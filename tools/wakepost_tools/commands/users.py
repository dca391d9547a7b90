"""`wakepost user`: manage the logins of people and programs."""

from pathlib import Path

import click

from wakepost_gateway.errors import UserError
from wakepost_tools.commands import config_option, json_option, wakepost
from wakepost_tools.options import FILE
from wakepost_tools.prompts import has_terminal, read_secret


@wakepost.group()
def user() -> None:
    """Add, list and remove the logins of people and programs."""


@user.command("add")
@config_option
@click.argument("name")
@click.option("--read", metavar="FILTER", multiple=True, help="Topics to receive.  [default: SITE/#]")
@click.option("--write", metavar="FILTER", multiple=True, help="Topics to publish to.  [default: none]")
@click.option("--deny", metavar="FILTER", multiple=True, help="Topics to exclude from both.")
@click.option(
    "--password-file", type=FILE, help="A file with the password, or - for stdin. Or set WAKEPOST_PASSWORD."
)
@click.option(
    "--fixed", is_flag=True, help="A device cannot change this login: allow any name and a short password."
)
@click.option(
    "--replace", is_flag=True, help="Give an existing user a new password, and new rights if any are given."
)
def add_user(
    config_path: Path,
    name: str,
    read: tuple[str, ...],
    write: tuple[str, ...],
    deny: tuple[str, ...],
    password_file: Path | None,
    fixed: bool,
    replace: bool,
) -> None:
    """Add a user. With neither --read nor --write, it may read the whole site and write nothing.

    In a filter, %c stands for the client identifier and %u for the user's name.
    """
    from msgspec import structs

    from wakepost_gateway.config.schema import load_config
    from wakepost_gateway.store.accounts import NO_PASSWORD, User
    from wakepost_tools.provision import accounts

    config = load_config(config_path)
    existing = accounts.read_accounts(config)
    account = existing.users.get(name) or User(NO_PASSWORD, (f"{config.site}/#",))
    if read or write:
        account = structs.replace(account, read=read, write=write, deny=deny, patterns=None)
    elif deny:
        account = structs.replace(account, deny=deny)
    if not fixed and name not in existing.users:
        accounts.check_user_name(name)
    accounts.check_user(existing, name, account, replace)  # Fail before asking for the password.
    if (password := read_secret(password_file, "WAKEPOST_PASSWORD")) is None:
        if not has_terminal():
            raise UserError("There is no terminal to ask for the password. Use --password-file.")
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True)
    account = structs.replace(account, password_hash=accounts.hash_password(password, fixed))
    with accounts.editing(config) as edited:
        accounts.add_user(edited, name, account, replace)
    click.echo(f"{name} {account.rights.describe()}.")


@user.command("list")
@config_option
@json_option
def list_users(config_path: Path, as_json: bool) -> None:
    """List the users and their rights."""
    from msgspec import to_builtins

    from wakepost_gateway.config.schema import load_config
    from wakepost_tools.operate.output import print_json
    from wakepost_tools.provision.accounts import read_accounts

    rows = []
    for name, each in sorted(read_accounts(load_config(config_path)).users.items()):
        row = {"name": name, "read": each.read, "write": each.write} | to_builtins(each.rights)
        rows.append(row | {"listeners": each.listeners} if each.listeners else row)
        if not as_json:
            where = f", only on {', '.join(each.listeners)}" if each.listeners else ""
            click.echo(f"{name} {each.rights.describe()}{where}")
    if as_json:
        print_json(rows)


@user.command("remove")
@config_option
@click.argument("name")
def remove_user(config_path: Path, name: str) -> None:
    """Remove a user, and disconnect its clients."""
    from wakepost_gateway.config.schema import load_config
    from wakepost_tools.provision.accounts import editing, no_such_account

    with editing(load_config(config_path)) as edited:
        if edited.users.pop(name, None) is None:
            raise no_such_account("user", name, list(edited.users))
    click.echo(f"Removed {name}.")
    if not edited.users:
        click.echo(
            "That was the last user. The dashboard stays locked until `wakepost user add NAME` makes another."
        )
