"""`wakepost unpack`."""

from pathlib import Path
from typing import Any

import click

from wakepost_tools.commands import wakepost
from wakepost_tools.options import FILE


@wakepost.command()
@click.option(
    "--url", "urls", multiple=True, required=True, help="The cloud's broker. Repeat it for each node."
)
@click.option(
    "--site",
    "sites",
    multiple=True,
    required=True,
    help="A site's topic prefix in the cloud, or a filter such as acme/+. Repeat it for each.",
)
@click.option("--group", help="Share the work with others of this name.")
@click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder in which to remember packs.  [default: one of the user's own]",
)
@click.option(
    "--http", metavar="[HOST:]PORT", help="Serve /health and /metrics here. HOST is 127.0.0.1 by default."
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
def unpack(state: Path | None, **options: Any) -> None:
    """In the cloud, turn packs back into messages.

    Each gateway keeps its packs until this has confirmed them, so it may start at any time.
    """
    from wakepost_tools.unpack.service import parse_options, serve

    settings, filters, address = parse_options(**options)
    serve(settings, filters, options["group"], state, address)
