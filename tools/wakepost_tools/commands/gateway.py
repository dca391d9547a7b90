"""`wakepost gateway`: runs the gateway, or checks its configuration."""

import sys
from pathlib import Path

import click

from wakepost_gateway.errors import UserError
from wakepost_tools.commands import config_option, wakepost


@wakepost.command()
@config_option
@click.option("--check", is_flag=True, help="Only validate the configuration and the files that it names.")
def gateway(config_path: Path, check: bool) -> None:
    """Run the broker and the bridge."""
    from wakepost_gateway.config.schema import load_config

    config = load_config(config_path)
    if check:
        from wakepost_gateway.process.app import check_files

        check_files(config)
        click.echo(f"{config_path} is valid.")
    elif sys.platform == "win32":
        raise UserError("The gateway runs on Linux. On Windows, try `wakepost demo` or `wakepost sim`.")
    else:
        from wakepost_gateway.process.service import serve

        serve(config)
