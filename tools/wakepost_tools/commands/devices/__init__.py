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


def devices_argument(
    required: bool = True, words: str = ""
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds `DEVICES`, `--group` and `--all`, which the command receives as one `selector`.

    If further arguments follow, `words` shows them in the help, and the command receives them under that name.
    Otherwise spaces may separate the devices too.
    """
    metavar = f"DEVICES {words}".strip() if required else "[DEVICES]"

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @click.argument("arguments", nargs=-1, metavar=metavar)
        @click.option(
            "-g", "--group", "groups", metavar="G", multiple=True, help="The devices in this group."
        )
        @click.option("--all", "everything", is_flag=True, help="Every device.")
        @wraps(command)
        def run(arguments: Sequence[str], groups: Sequence[str], everything: bool, **options: Any) -> None:
            if words:
                count = 0 if groups or everything else 1
                arguments, options["words"] = arguments[:count], arguments[count:]
            selector = _selector(arguments, groups, everything, required)
            if words and not options["words"]:
                raise click.UsageError(f"Missing argument '{words.split(' [')[0]}'.")
            command(selector=selector, **options)

        return run

    return decorate


def _selector(devices: Sequence[str], groups: Sequence[str], everything: bool, required: bool) -> "Selector":
    from wakepost_gateway.fleet.selector import Selector

    if "" in devices or "" in groups:  # An unset shell variable must not come to mean every device.
        raise click.UsageError(f"The name is empty. {DEVICES_HELP}")
    selector = Selector(devices=",".join(devices), group=",".join(groups), all=everything)
    if required and selector.is_empty:
        raise click.UsageError(f"Say which devices. {DEVICES_HELP}")
    if any(name.endswith(".provisioning.toml") for name in devices):
        raise click.UsageError("The shell has expanded the pattern to file names. Put it in quotes.")
    return selector
