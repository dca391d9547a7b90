"""`wakepost systemd`, `backup`, `restore` and `renew`: keep a gateway running for the long term."""

import time
from pathlib import Path
from shlex import quote
from typing import Any

import click

from wakepost_gateway.errors import UserError
from wakepost_tools.commands import config_option, wakepost
from wakepost_tools.commands.unpack import unpack
from wakepost_tools.options import FILE

output_option = click.option("-o", "--output", type=FILE, help="The file to write, or - for stdout.")


@wakepost.group(invoke_without_command=True)
@config_option
@output_option
@click.pass_context
def systemd(context: click.Context, config_path: Path, output: Path | None) -> None:
    """Write a hardened systemd unit that runs the gateway."""
    from wakepost_tools.provision.unit import unit_for

    if context.invoked_subcommand is None:
        _save_unit("wakepost", unit_for(config_path), output)


@systemd.command("unpack", params=list(unpack.params))
@output_option
@click.pass_context
def systemd_unpack(
    context: click.Context, /, output: Path | None, state: Path | None, **options: Any
) -> None:
    """Write a unit that runs `wakepost unpack` with these options."""
    from wakepost_tools.provision.unit import unpack_unit_for
    from wakepost_tools.unpack.service import parse_options

    *_, address = parse_options(**options)
    if options["password_env"]:
        raise UserError("A service does not see your variables. Give --password-file instead.")
    given = [
        (param.opts[0], value)
        for param in unpack.params
        if (values := options.get(param.name or "")) not in (None, param.default)
        for value in (values if isinstance(values, tuple) else [values])
    ]
    assert context.parent is not None
    text = unpack_unit_for(given, state, [address.port] if address else [])
    _save_unit("wakepost-unpack", text, output or context.parent.params["output"])


def _save_unit(name: str, text: str, output: Path | None) -> None:
    from wakepost_tools.provision.unit import write_unit

    if str(output) == "-":
        click.echo(text, nl=False)
        return
    write_unit(text, output := output or Path(f"{name}.service"))
    click.echo(
        f"Wrote {output}. To run it now and at every boot:\n"
        f"  sudo install -m 644 {quote(str(output))} /etc/systemd/system/{name}.service\n"
        "  sudo systemctl daemon-reload\n"
        f"  sudo systemctl enable --now {name}"
    )


@wakepost.command()
@config_option
@click.argument("file", metavar="[FOLDER | FILE.zip]", type=click.Path(path_type=Path), default=".")
def backup(config_path: Path, file: Path) -> None:
    """Save the whole gateway in one zip file.

    In a FOLDER, by default this one, the file is named for the date. The gateway may keep running.
    """
    from wakepost_gateway.config.units import format_size
    from wakepost_tools.provision.backup import back_up

    if file.is_dir():
        file /= time.strftime("wakepost-%Y%m%d-%H%M%S.zip")
    elif not (folder := file.parent if file.suffix.lower() == ".zip" else file).is_dir():
        # Do not create it: it may be an unmounted drive, and the backup would land on the gateway's own disk.
        raise UserError(f"There is no folder {folder}. Name one that exists, or a .zip file in one.")
    for path in back_up(config_path, file):
        click.echo(f"{path} is outside the configuration's folder, so it is left out.", err=True)
    click.echo(
        f"Wrote {file} ({format_size(file.stat().st_size)}). It holds the site's keys: keep it private."
    )


@wakepost.command()
@config_option
@click.argument("file", type=FILE)
@click.option(
    "--accounts", is_flag=True, help="Also go back to the backup's devices, users and certificates."
)
def restore(config_path: Path, file: Path, accounts: bool) -> None:
    """Restore a backup.

    It goes into an empty folder, or over a stopped gateway. Each file that it replaces is kept under another name.
    Over the same gateway, today's devices, users and certificates stay.
    """
    from wakepost_gateway.config.schema import load_config
    from wakepost_tools.provision import backup
    from wakepost_tools.provision.accounts import remove_while_stopped

    restored = backup.restore(file, config_path, accounts)
    for path in restored.renamed:
        click.echo(f"Kept the replaced file as {path}.")
    if restored.removed_devices:  # The backup's database still holds their sessions and retained topics.
        remove_while_stopped(load_config(config_path), restored.removed_devices, purge=False)
    if restored.kept_accounts:
        click.echo(
            "Today's devices and users stay. To go back to the backup's, restore it again with --accounts."
        )
    click.echo(f"Restored {file}. Start the gateway.")


@wakepost.command()
@config_option
@click.option("--host", "hosts", multiple=True, help="Another name or address, which new devices will use.")
def renew(config_path: Path, hosts: tuple[str, ...]) -> None:
    """Renew the gateway's certificate.

    It needs no restart, and no change to any device.
    """
    from wakepost_gateway.config.schema import load_config
    from wakepost_tools.api import reload_gateway
    from wakepost_tools.provision import renewal
    from wakepost_tools.provision.certificates import hosts_of

    config = load_config(config_path)
    for path, certificate in renewal.renew(config, list(hosts)).items():
        until = certificate.not_valid_after_utc.date()
        click.echo(f"{path} is valid until {until} for {', '.join(hosts_of(path))}.")
    if reload_gateway(config):
        click.echo("The running gateway now uses it.")
