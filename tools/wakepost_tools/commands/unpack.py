"""`wakepost unpack`."""

from pathlib import Path
from typing import Any

import click

from wakepost_gateway.errors import UserError
from wakepost_tools.commands import wakepost

FILE = click.Path(dir_okay=False, path_type=Path)


@wakepost.command()
@click.option(
    "--url", "urls", multiple=True, required=True, help="The cloud's broker. Repeat it for each node."
)
@click.option("--site", required=True, help="The site's topic prefix, as the cloud knows it.")
@click.option("--group", help="Share the work with others of this name, through a shared subscription.")
@click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder in which to remember packs.  [default: one of the user's own]",
)
@click.option("--client-id", help="Names the session in which packs wait. Keep it the same.")
@click.option("--username")
@click.option("--password-file", type=FILE, help="A file that holds the password.")
@click.option("--password-env", metavar="NAME", help="A variable that holds the password.")
@click.option("--ca", type=FILE, help="The authority to trust, in place of the system's.")
@click.option("--cert", type=FILE, help="A client certificate.")
@click.option("--key", type=FILE, help="Its key.")
@click.option("--server-name", help="The name to verify, in place of the URL's host.")
@click.option("--alpn")
@click.option("--profile", type=click.Choice(["standard", "aws", "azure"]), default="standard")
@click.option("--protocol", type=click.Choice(["5", "3.1.1"]), default="5")
def unpack(urls: tuple[str, ...], site: str, group: str | None, state: Path | None, **link: Any) -> None:
    """In the cloud, turn packs back into messages.

    Start it once before the first pack is sent. From then on, packs wait for it in its session.
    """
    from wakepost_gateway.config.bridge import LinkSettings
    from wakepost_gateway.config.schema import check_site
    from wakepost_tools.unpack.service import serve

    try:
        check_site(site)
        settings = LinkSettings(urls=list(urls), **link)
    except ValueError as error:
        raise UserError(f"Cannot unpack: {str(error).removeprefix('urls: ')}.") from None
    if group is not None and (not group or set(group) & set("/+#")):
        raise UserError(f"The group {group!r} must be a name with no /, + or #.")
    serve(settings, site, group, state)
