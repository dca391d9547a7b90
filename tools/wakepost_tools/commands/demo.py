"""`wakepost demo`."""

import click

from wakepost_tools.commands import wakepost
from wakepost_tools.options import DURATION


@wakepost.command()
@click.option("--duration", type=DURATION, help="Stop after this long, such as 30s.  [default: until Ctrl-C]")
def demo(duration: float | None) -> None:
    """Watch sensors, a gateway and a cloud at work.

    There is nothing to set up.
    """
    from wakepost_tools.sim.demo.run import run_demo
    from wakepost_tools.sim.live.interrupt import run_interruptible
    from wakepost_tools.sim.scenario.schema import MAX_RUN_S

    if duration is not None and not 1 <= duration <= MAX_RUN_S:
        raise click.BadParameter("it must be from 1s to 20 years.", param_hint="--duration")
    if not run_interruptible(run_demo(duration)):
        raise click.exceptions.Exit(1)
