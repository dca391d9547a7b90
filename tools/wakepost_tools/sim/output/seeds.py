"""`wakepost sim --seeds`: runs a scenario with many seeds, and reports each one that fails."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress

import click
from msgspec import Struct

from wakepost_gateway.config.units import plural
from wakepost_tools.sim.output.terminal import describe_violation, print_json, progress_bar
from wakepost_tools.sim.results import Results, ViolationResult
from wakepost_tools.sim.workers import map_on_every_core

INTERRUPTED = 130  # The exit status that shells give a program that Ctrl-C ended.


class FailedSeed(Struct):
    seed: int
    replay: str  # The command that repeats its run.
    violations: list[ViolationResult]


class SeedResults(Struct):
    """What `--json` prints, so the field names are public."""

    first_seed: int
    seeds: int  # How many were run. After Ctrl-C, that is fewer than were asked for.
    interrupted: bool
    failed: list[FailedSeed]
    faults_injected: dict[str, int]


def run_seeds(run: Callable[[int], Results], seeds: range, command: str, as_json: bool) -> int:
    """Returns the exit status. `command` repeats a run, once `--seed` is added to it."""
    done, failed, faults = 0, list[FailedSeed](), Counter[str]()
    with (
        suppress(KeyboardInterrupt),
        progress_bar(len(seeds)) as progress,
        closing(map_on_every_core(run, seeds)) as runs,
    ):
        for results in runs:
            faults.update(results.faults_injected)
            if results.violations:
                failed.append(
                    FailedSeed(results.seed, f"{command} --seed {results.seed}", results.violations)
                )
                if not as_json:
                    _print_failure(failed[-1])
            done += 1
            progress(done, f"{plural(done, 'seed')}, {len(failed):,} failed")
    totals = SeedResults(seeds.start, done, done < len(seeds), failed, dict(sorted(faults.items())))
    if as_json:
        print_json(totals)
    else:
        _print_totals(totals)
    return 1 if failed else INTERRUPTED if totals.interrupted else 0


def _print_failure(failure: FailedSeed) -> None:
    print(f"Seed {failure.seed} has {plural(len(failure.violations), 'violation')}. The first is:")
    print(f"  {describe_violation(failure.violations[0])}\n  Replay it with: {failure.replay}\n", flush=True)


def _print_totals(totals: SeedResults) -> None:
    if totals.interrupted:
        click.echo(f"Stopped before seed {totals.first_seed + totals.seeds}.")
    ran = f"{plural(totals.seeds, 'seed')} from seed {totals.first_seed}"
    ran += f", with {plural(sum(totals.faults_injected.values()), 'fault')} in all"
    if totals.failed:
        click.secho(f"Ran {ran}. {len(totals.failed):,} failed.", fg="red")
    elif totals.seeds:
        click.secho(f"Ran {ran}. All checks passed.", fg="green")
