"""Runs the chosen workloads and trials, and prints each row as it is measured."""

import resource
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

import click

from wakepost_gateway import COMPILED
from wakepost_gateway.errors import UserError
from wakepost_tools.bench.broker import disk, scale, secure_wakes
from wakepost_tools.bench.broker.throughput import BROKERS, Figures, compare
from wakepost_tools.bench.broker.workloads import MAIN, WIDE
from wakepost_tools.bench.servers import scratch_in
from wakepost_tools.programs import find_program

WORKLOADS = MAIN | WIDE
TRIALS: dict[str, scale.Trial] = {
    "idle": scale.idle,
    "connections-1k": partial(scale.connections, 1000),
    "connections-10k": partial(scale.connections, 10_000),
    "sleepers-10k": partial(scale.sleepers, 10_000),
    "sleepers-100k": partial(scale.sleepers, 100_000),
    "stampede-500": partial(scale.stampede, 500),
    "stampede-5k": partial(scale.stampede, 5000),
    "replay-10k": partial(scale.retained, 10_000),
    "replay-100k": partial(scale.retained, 100_000),
    "slow-disk": scale.slow_disk,
}
SECURE_WAKES = "tls-login-wakes"
SUITES = {"main": [*MAIN, SECURE_WAKES], "wide": [*WIDE, SECURE_WAKES], "scale": list(TRIALS)}

RATE_ROW = "{:<22} {:<10} {:>12} {:>7} {:>8} {:>8} {:>7} {:>8} {:>6}"
SECURE_ROW = "{:<22} {:<10} {:>8} {:>7} {:>5} {:>8} {:>18} {:>18}"
TRIAL_ROW = "{:<22} {:<36} {:>10} {:>10}"


def run(choices: Sequence[str], seconds: float, rounds: int, folder: Path) -> None:
    names = [name for choice in choices for name in SUITES.get(choice, [choice])]
    if unknown := [name for name in names if name not in [*WORKLOADS, SECURE_WAKES, *TRIALS]]:
        known = ", ".join([*SUITES, *WORKLOADS, SECURE_WAKES, *TRIALS])
        raise UserError(f"There is no workload called {unknown[0]!r}. Choose from: {known}.")
    find_program("mosquitto", "Install it, or run `make test`, which fetches it.")
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    click.echo(f"Wakepost is {'compiled' if COMPILED else 'interpreted'}. Mosquitto keeps nothing on disk.")
    with scratch_in(folder) as scratch:
        if workloads := [name for name in names if name in WORKLOADS]:
            headings = "", "", "deliveries/s", "CPU us", "p50 ms", "p99 ms", "MB", "disk B", "ratio"
            click.secho("\n" + RATE_ROW.format(*headings), bold=True)
            for name in workloads:
                workload = WORKLOADS[name]
                _print_rates(name, outcomes := compare(workload, seconds, rounds, scratch))
                if workload.beside_disk:
                    rates = [disk.payloads_per_s(workload, seconds, scratch) for _ in range(rounds)]
                    _print_disk_rate(median(rates), outcomes["Wakepost"])
        if SECURE_WAKES in names:
            _print_secure_wakes(secure_wakes.compare(seconds, rounds, scratch))
        if trials := [name for name in names if name in TRIALS]:
            click.secho("\n" + TRIAL_ROW.format("", "", *BROKERS), bold=True)
            for name in trials:
                _print_trial(name, scratch)


def _print_rates(name: str, outcomes: dict[str, Figures | str]) -> None:
    peer = outcomes["Mosquitto"]
    for broker, run in outcomes.items():
        if isinstance(run, str):
            click.echo(f"{name:<22} {broker:<10} no run counted: {run}")
        else:
            ratio = ""
            if isinstance(peer, Figures) and run is not peer:
                ratio = f"{run.delivered_per_s / peer.delivered_per_s:.2f}"
            costs = f"{run.cpu_us:.2f}", f"{run.p50_ms:.1f}", f"{run.p99_ms:.1f}", f"{run.memory_mb:.0f}"
            rate = f"{run.delivered_per_s:,.0f}"
            click.echo(RATE_ROW.format(name, broker, rate, *costs, f"{run.disk_bytes:.0f}", ratio).rstrip())
        name = ""


def _print_disk_rate(payloads_per_s: float, run: Figures | str) -> None:
    share = (
        f"Wakepost reaches {run.delivered_per_s / payloads_per_s:.2f} of it"
        if isinstance(run, Figures)
        else ""
    )
    click.echo(f"{'':<22} {'Disk alone':<10} {payloads_per_s:>12,.0f}  {share}".rstrip())


def _print_secure_wakes(runs: dict[tuple[str, str], secure_wakes.Figures]) -> None:
    peers = {f"/ Mosquitto {kind[:4]}": runs["Mosquitto", kind] for kind in secure_wakes.CIPHERS}
    click.secho(
        "\n" + SECURE_ROW.format(SECURE_WAKES, "", "wakes/s", "CPU us", "busy", "load us", *peers), bold=True
    )
    for (broker, kind), run in runs.items():
        costs = f"{run.cpu_us:.0f}", f"{run.cpu_us * run.wakes_per_s / 1e6:.0%}", f"{run.load_cpu_us:.0f}"
        ratios = [f"{run.wakes_per_s / peer.wakes_per_s:.2f}" for peer in peers.values()]
        click.echo(SECURE_ROW.format(kind, broker, f"{run.wakes_per_s:,.0f}", *costs, *ratios))


def _print_trial(name: str, scratch: Path) -> None:
    rows: dict[str, dict[str, str]] = {}
    for broker, start in BROKERS.items():
        with scratch_in(scratch) as folder:
            try:
                for label, figure in TRIALS[name](start, folder):
                    rows.setdefault(label, {})[broker] = f"{figure:,.{2 if figure < 10 else 0}f}"
            except (UserError, OSError) as error:
                rows[f"{broker} failed: {error}"] = {}
    for label, figures in rows.items():
        click.echo(TRIAL_ROW.format(name, label, *[figures.get(broker, "") for broker in BROKERS]).rstrip())
        name = ""
