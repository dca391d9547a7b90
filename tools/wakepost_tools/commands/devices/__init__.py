"""The commands that work on devices, and the `DEVICES` argument that they share."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from wakepost_gateway.fleet.selector import Selector

DEVICES_HELP = (
    "DEVICES is a name, a pattern such as 'freezer-*', several with commas between, --group G or --all."
)


def devices_argument(required: bool = True) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds `DEVICES`, `--group` and `--all`, which the command receives as one `selector`.

    If the command has further arguments, it declares them as one, named `words`, with `nargs=-1`.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @click.argument("devices", required=False, metavar="DEVICES" if required else "[DEVICES]")
        @click.option(
            "-g", "--group", "groups", metavar="G", multiple=True, help="The devices in this group."
        )
        @click.option("--all", "everything", is_flag=True, help="Every device.")
        @wraps(command)
        def run(devices: str | None, groups: Sequence[str], everything: bool, **options: Any) -> None:
            if devices is not None and (groups or everything) and "words" in options:
                devices, options["words"] = None, (devices, *options["words"])
            command(selector=_selector(devices, groups, everything, required), **options)

        return run

    return decorate


def _selector(devices: str | None, groups: Sequence[str], everything: bool, required: bool) -> "Selector":
    from wakepost_gateway.fleet.selector import Selector

    if devices == "" or "" in groups:  # An unset shell variable must not come to mean every device.
        raise click.UsageError(f"The name is empty. {DEVICES_HELP}")
    selector = Selector(devices=devices or "", group=",".join(groups), all=everything)
    if required and selector.is_empty:
        raise click.UsageError(f"Say which devices. {DEVICES_HELP}")
    if selector.devices.endswith(".provisioning.toml"):
        raise click.UsageError("The shell has expanded the pattern to file names. Put it in quotes.")
    return selector
