"""`wakepost flash NAME...`: one board after another, with the same options."""

import sys
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from wakepost_boards import load_profile
from wakepost_gateway.config.reader import read_toml
from wakepost_gateway.errors import UserError
from wakepost_tools.flash import flashing
from wakepost_tools.flash.plan.request import Request, ask_for_missing_settings, build_request
from wakepost_tools.prompts import has_terminal
from wakepost_tools.provision.provisioning import Provisioning, check_name

FILE_SUFFIX = ".toml"


def requests_for(names: Sequence[str], options: dict[str, Any], use_local_gateway: bool) -> list[Request]:
    """A request for each name or provisioning file. Every question is asked here, once for all the boards."""
    files = [Path(each) for each in names if each.endswith(FILE_SUFFIX)]
    if options["provisioning"] and (files or len(names) > 1):
        raise UserError("--provisioning is for one board. For several, give their files in place of names.")
    if files and len(files) < len(names):
        raise UserError("Give either names or provisioning files, and not some of each.")
    identity = {"name": None, "provisioning": files[0]} if files else {"name": names[0] if names else None}
    first = build_request(options | identity, use_local_gateway)
    first.groups = options["groups"]
    for group in first.groups:
        check_name(group, "group")
    if first.groups and not first.gateway:
        raise UserError("Groups are kept on the gateway. Run `wakepost group add` there.")
    if len(names) < 2:
        return [first]
    if has_terminal():  # With nobody to ask, the default answers would override each board's own settings.
        ask_for_missing_settings(first, first.profile or load_profile("esp32"), {})
    requests = {}
    for each in names:
        provisioning = read_toml(Path(each), Provisioning) if files else None
        name = provisioning.name if provisioning else each
        check_name(name)
        if name in requests:
            raise UserError(f"{name} is given twice.")
        requests[name] = replace(deepcopy(first), name=name, provisioning=provisioning)
    return list(requests.values())


def flash_each(requests: list[Request], options: flashing.BoardOptions) -> None:
    """With several, it waits for Enter before each board, and a board that fails can be tried again or skipped."""
    if len(requests) == 1:
        flashing.flash(requests[0], options)
        return
    left = []
    for number, request in enumerate(requests, 1):
        while _is_plugged_in(f"{request.name} ({number} of {len(requests)})"):
            try:
                flashing.flash(deepcopy(request), options)
                break
            except UserError as error:
                click.secho(f"Error: {error}", fg="red", err=True)
        else:
            left.append(str(request.name))
    click.echo(f"\nFlashed {len(requests) - len(left)} of {len(requests)} boards.")
    if left:
        raise UserError(f"These are left: {' '.join(left)}")


def _is_plugged_in(device: str) -> bool:
    """The user must say so: a board's port may vanish whenever it sleeps, so that does not show a change of board."""
    while True:
        click.echo(f"\nPlug in the board for {device} and press Enter, or type s to skip it: ", nl=False)
        line = sys.stdin.readline()
        if not line or line.strip().lower() in ("s", "skip"):
            return False
        if not line.strip():
            return True
