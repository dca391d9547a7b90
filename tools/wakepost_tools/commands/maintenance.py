"""`wakepost systemd`, `backup`, `restore` and `renew`: keep a gateway running for the long term."""

import time
from pathlib import Path
from shlex import quote

import click

from wakepost_gateway.errors import UserError
from wakepost_tools.commands import config_option, wakepost
from wakepost_tools.prompts import FILE


@wakepost.command()
@config_option
@click.option(
    "-o", "--output", type=FILE, default="wakepost.service", help="The file to write, or - for stdout."
)
def systemd(config_path: Path, output: Path) -> None:
    """Write a hardened systemd unit that runs the gateway."""
    from wakepost_tools.provision.unit import unit_for, write_unit

    if str(output) == "-":
        click.echo(unit_for(config_path), nl=False)
        return
    write_unit(config_path, output)
    click.echo(
        f"Wrote {output}. To run the gateway now and at every boot:\n"
        f"  sudo install -m 644 {quote(str(output))} /etc/systemd/system/wakepost.service\n"
        "  sudo systemctl daemon-reload\n"
        "  sudo systemctl enable --now wakepost"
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
    from wakepost_tools.api import remove_while_stopped
    from wakepost_tools.provision import backup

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
