"""The command line. Each module here adds its commands to `wakepost`.

All of them load for `--help`, so they import what does the work inside the command that needs it.
"""

import errno
from collections.abc import Callable
from typing import Any, TypeVar

import click

from wakepost_gateway import COMPILED, VERSION
from wakepost_gateway.errors import UserError
from wakepost_tools.options import FILE

Command = TypeVar("Command", bound=Callable[..., Any])


class Wakepost(click.Group):
    """The top-level group. It shows a `UserError` or a file error as a message, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if error.filename is None and error.errno != errno.ENOSPC:
                raise
            raise click.ClickException(f"{error.filename or 'Cannot write'}: {error.strerror}.") from None


@click.group(cls=Wakepost, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(VERSION, message=f"wakepost %(version)s ({'compiled' if COMPILED else 'interpreted'})")
def wakepost() -> None:
    """MQTT 5 for sensors that sleep."""


def config_option(command: Command) -> Command:
    """Adds `-c FILE`, which the command receives as `config_path`."""
    return click.option(
        "-c",
        "--config",
        "config_path",
        type=FILE,
        default="wakepost.toml",
        envvar="WAKEPOST_CONFIG",
        help="The gateway's configuration file.",
    )(command)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
