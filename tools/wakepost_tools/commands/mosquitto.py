"""`wakepost import`: sets up a gateway from a Mosquitto's configuration."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from wakepost_gateway.errors import UserError
from wakepost_tools.commands import config_option, wakepost
from wakepost_tools.options import FILE
from wakepost_tools.prompts import ask, read_secret

if TYPE_CHECKING:
    from wakepost_tools.mosquitto.retained import Source


@wakepost.command("import")
@config_option
@click.argument("file", type=FILE)
@click.option(
    "--retained-from",
    metavar="URL",
    help="The running Mosquitto, to copy its retained messages: mqtt://[USER[:PASSWORD]@]HOST:PORT, or mqtts://.",
)
@click.option(
    "--password-file",
    type=FILE,
    help="A file with USER's password, or - for stdin. Or set WAKEPOST_PASSWORD.",
)
@click.option("--ca", type=FILE, help="That Mosquitto's CA certificate, if the system does not trust it.")
def import_(
    config_path: Path, file: Path, retained_from: str | None, password_file: Path | None, ca: Path | None
) -> None:
    """Set up a gateway in this folder from a mosquitto.conf.

    It carries over listeners, certificates, logins, access rules and the bridge, and lists what it could not. It
    overwrites nothing, and leaves Mosquitto as it is.
    """
    from wakepost_tools.mosquitto.importing import NOTES_FILE, import_mosquitto
    from wakepost_tools.provision.initial import PASSWORD_FILE

    source = None if retained_from is None else _source(retained_from, password_file, ca)
    imported = import_mosquitto(file, config_path, source)
    folder = config_path.parent
    click.echo(
        f"Wrote {config_path}. Listeners: {imported.listeners}, users: {imported.users}, "
        f"retained messages: {imported.retained}.\n"
        f"Wakepost's own devices will use the site {imported.site}.\n"
        f"The dashboard's login is {imported.admin}, and its password is in {folder / PASSWORD_FILE}."
    )
    if imported.notes:
        click.echo(f"\nWhat differs from Mosquitto (also in {folder / NOTES_FILE}):")
        click.echo("\n".join(f"  {note}" for note in imported.notes))
    click.echo("\nNext, stop Mosquitto and run `wakepost gateway`.")


def _source(url: str, password_file: Path | None, ca: Path | None) -> "Source":
    from urllib.parse import unquote

    from wakepost_gateway.config.urls import parse_url
    from wakepost_tools.mosquitto.retained import Source

    scheme, _, rest = url.partition("://")
    login, _, host = rest.rpartition("@")
    try:
        address = parse_url(f"{scheme}://{host}" if rest else url.rpartition("@")[2], ("mqtt", "mqtts"))
    except ValueError as error:
        raise UserError(f"--retained-from: the {error}.") from None
    if not login:
        return Source(address, None, None, ca)
    user, has_password, in_url = map(unquote, login.partition(":"))
    password = in_url if has_password else read_secret(password_file, "WAKEPOST_PASSWORD")
    return Source(address, user, password or ask(f"Password of {user}", secret=True), ca)
