"""`wakepost notify test`: sends a test message through the gateway's [[notify]] tables."""

from collections.abc import Sequence
from pathlib import Path

import click

from wakepost_gateway.config.notify import by_name
from wakepost_gateway.config.schema import load_config
from wakepost_gateway.errors import UserError
from wakepost_gateway.notify.wording import Notification
from wakepost_gateway.process.notifications import send_to_all
from wakepost_tools.operate.output import print_line


def send_test(config_path: Path, names: Sequence[str]) -> None:
    """With no names, it sends through every table."""
    config = load_config(config_path)
    if not (tables := by_name(config.notify)):
        raise UserError(
            f'{config_path} has no [[notify]] table. Add one, with url = "ntfys://my-topic" or the like.'
        )
    if unknown := [name for name in names if name not in tables]:
        raise UserError(f"There is no [[notify]] {unknown[0]!r}. Choose from: {', '.join(tables)}.")
    test = Notification(f"{config.site}: test", ["This is a test of the gateway's notifications."], "info")
    failures = send_to_all({name: tables[name] for name in names or tables}, test)
    for name, failure in failures.items():
        outcome = f"failed: {failure.rstrip('.')}" if failure else "sent"
        print_line(f"[[notify]] {name}: {outcome}.", "red" if failure else "green")
    if any(failures.values()):
        raise click.exceptions.Exit(1)
