"""`wakepost export`: writes out the history."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from wakepost_tools.commands import config_option, wakepost
from wakepost_tools.commands.devices import DEVICES_HELP, devices_argument

if TYPE_CHECKING:
    from wakepost_gateway.fleet.selector import Selector


@wakepost.command(epilog=DEVICES_HELP)
@config_option
@devices_argument(required=False)
@click.option("--from", "first", metavar="T", help="The first date or time.  [default: the oldest]")
@click.option(
    "--to", "last", metavar="T", help="The last. A day or a month is included whole.  [default: now]"
)
@click.option("--timezone", metavar="ZONE", help="Such as Europe/Berlin or UTC.  [default: this machine's]")
@click.option("--alarms", is_flag=True, help="A row for each alarm, in place of the readings.")
@click.option(
    "--summary", is_flag=True, help="A row for each device, day and field, in place of the readings."
)
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["csv", "jsonl", "xlsx"], case_sensitive=False),
    help="A workbook holds the readings, the summary and the alarms.  [default: as FILE ends, or csv]",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    default="-",
    help="Where to write it. - is standard output.",
)
def export(
    config_path: Path,
    selector: "Selector",
    first: str | None,
    last: str | None,
    timezone: str | None,
    alarms: bool,
    summary: bool,
    file_format: str | None,
    output: Path,
) -> None:
    """Export the history of some devices, or of all. It works whether or not the gateway runs.

    T is a date such as 2027-01-31, "31 Jan 2027 14:30", 2027-01, yesterday or "7d ago".

    \b
      wakepost export 'freezer-*' --from 2027-01 --to 2027-01 -o january.xlsx
      wakepost export --summary --from yesterday
    """
    from wakepost_gateway.config.schema import load_config
    from wakepost_tools.operate.export import write_export

    arguments = {"from": first, "to": last, "timezone": timezone, "alarms": alarms, "summary": summary}
    write_export(load_config(config_path), {**selector.as_arguments(), **arguments}, file_format, output)
