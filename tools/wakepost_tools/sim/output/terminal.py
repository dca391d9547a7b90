"""The output of `wakepost sim`: a progress bar, the summary or JSON, and any violations."""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec
from rich.console import Console

from wakepost_gateway.config.units import plural
from wakepost_gateway.errors import UserError
from wakepost_tools.sim.device.engines import Engine
from wakepost_tools.sim.observe.ledger import UPLINK
from wakepost_tools.sim.observe.trace import TraceSink, format_run_time
from wakepost_tools.sim.output.summary import print_summary
from wakepost_tools.sim.results import Results, ViolationResult
from wakepost_tools.sim.scenario.events import BOARD_EVENTS, kind_of
from wakepost_tools.sim.scenario.plan import Plan
from wakepost_tools.sim.scenario.schema import MAX_RUN_S

if TYPE_CHECKING:
    from wakepost_tools.sim.live.target import Target

MAX_VIOLATIONS_SHOWN = 10


@dataclass
class Terminal:
    """Runs a plan and prints its results. `run_virtual` and `run_live` return whether all checks passed."""

    plan: Plan
    engine: Engine
    as_json: bool
    subject: str | None  # What `--trace` names.

    def __post_init__(self) -> None:
        if isinstance(sys.stdout, TextIOWrapper):  # A title or a unit may not fit its encoding.
            sys.stdout.reconfigure(errors="replace")

    def run_virtual(self, report: Path | None) -> bool:
        from wakepost_tools.sim.virtual.forecast.advice import advise
        from wakepost_tools.sim.virtual.run import GC_THRESHOLDS, replay, simulate

        if report is not None and not report.absolute().parent.is_dir():
            raise UserError(f"Cannot write {report}: there is no folder {report.parent}.")
        if report is not None and not os.access(report if report.exists() else report.parent, os.W_OK):
            raise UserError(f"Cannot write {report}: it is read-only, or not yours.")
        # With the usual ones, the whole fleet would be scanned just after the run.
        gc.set_threshold(*GC_THRESHOLDS)
        with self._progress() as progress:
            outcome = simulate(self.plan, self.engine, progress, self._trace([UPLINK]))
            if not outcome.violations:
                for group in outcome.results.groups or ():
                    group.advice = advise(self.plan.scenario, self.plan.setups[group.name], group)
        self._show(outcome.results)
        if report is not None:
            from wakepost_tools.sim.output.report import write_report

            write_report(report, self.plan, outcome)
            click.echo(f"The report is in {report}.", err=True)
        if outcome.violations:
            first = outcome.violations[0]
            click.echo(
                f"\nThe packets that led to the first violation (for the whole trace, use --trace {first.device}):",
                err=True,
            )
            click.echo("\n".join(replay(self.plan, self.engine, first)), err=True)
        return not outcome.violations

    def run_live(self, target: "Target") -> bool:
        from wakepost_tools.sim.live.interrupt import run_interruptible
        from wakepost_tools.sim.live.run import run_live

        if self.plan.scenario.duration == MAX_RUN_S:
            click.echo(f"Reporting to {target.address} until Ctrl-C.", err=True)
        if ignored := sorted(
            {kind_of(each) for each in self.plan.scripted_events if not isinstance(each, BOARD_EVENTS)}
        ):
            click.echo(f"With --url these events are left out: {', '.join(ignored)}.", err=True)
        with self._progress() as progress:
            trace = self._trace([login.name for login in target.provisioned])
            results = run_interruptible(run_live(self.plan, target, self.engine, progress, trace))
        self._show(results)
        if results.readings and not results.delivered:
            cause = next(iter(results.device_errors), "it did not answer in time")
            raise UserError(f"{target.address} acknowledged no reading: {cause}.")
        return not results.violations

    def _trace(self, other_subjects: list[str]) -> tuple[str, TraceSink] | None:
        if self.subject is None:
            return None
        try:
            subject = self.subject if self.subject in other_subjects else self.plan.find_device(self.subject)
        except ValueError as error:
            raise UserError(f"--trace: {error}.") from None
        return subject, lambda at, line: click.echo(line, err=self.as_json)

    @contextmanager
    def _progress(self) -> Iterator[Callable[[float, str], None]]:
        duration_s = self.plan.scenario.duration
        total = None if duration_s == MAX_RUN_S else duration_s
        # The user's own sensor files may print, which must not end up in the JSON.
        with (
            progress_bar(total, hidden=self.subject is not None) as progress,
            redirect_stdout(sys.stderr if self.as_json else sys.stdout),
        ):
            yield lambda at, text: progress(at, f"{format_run_time(at)[:-4]}  {text}")

    def _show(self, results: Results) -> None:
        if self.as_json:
            print_json(results)
        else:
            console = Console(highlight=False, width=None if sys.stdout.isatty() else 100)
            print_summary(console, self.plan.scenario.title, results)
            if results.uplink and not results.violations:
                if (pacing := results.uplink.pacing) and pacing.falls_short:
                    console.print(
                        "\nAll checks passed, but the budget is too small: see above.", style="yellow"
                    )
                else:
                    console.print("\nAll checks passed.", style="green")
        if results.violations:
            found = plural(len(results.violations), "violation")
            click.secho(
                f"\n{found} with --seed {results.seed} --faults {results.faults}:", fg="red", err=True
            )
        for each in results.violations[:MAX_VIOLATIONS_SHOWN]:
            click.echo(f"  {describe_violation(each)}", err=True)


@contextmanager
def progress_bar(total: float | None, hidden: bool = False) -> Iterator[Callable[[float, str], None]]:
    """Yields a function that takes how much is done, and a line of text. Only a terminal shows the bar."""
    if hidden or not sys.stderr.isatty():
        yield lambda done, text: None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    with Progress(
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}"),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task("starting", total=total)
        yield lambda done, text: bar.update(task, completed=done, description=text)


def print_json(results: msgspec.Struct) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(results)))


def describe_violation(violation: ViolationResult) -> str:
    return f"{format_run_time(violation.at_s)}  {violation.check}  {violation.device}: {violation.text}"
