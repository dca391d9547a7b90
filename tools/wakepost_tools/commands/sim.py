"""`wakepost sim`."""

import atexit
import gc
import shlex
from functools import partial
from pathlib import Path
from typing import Any, Literal

import click

from wakepost_tools import options
from wakepost_tools.commands import wakepost
from wakepost_tools.options import DURATION
from wakepost_tools.prompts import read_secret

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
LIVE_INTERVAL_S = 10


@wakepost.command()
@click.argument("scenario", required=False)
@click.option("--devices", type=click.IntRange(1, 100_000), help="How many.  [default: 50]")
@click.option("--interval", type=DURATION, help="Between reports.  [default: 15m; with --url, 10s]")
@click.option("--duration", type=DURATION, help="[default: 7d; with --url, until Ctrl-C]")
@click.option("--seed", type=int, help="The same seed gives the same run.  [default: 1]")
@click.option(
    "--seeds",
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    help="Run this many seeds, from --seed on, on every core, and list those that fail a check.",
)
@click.option("--faults", type=click.Choice(["none", "mild", "harsh"]), help="[default: none]")
@click.option("-c", "--config", type=FILE, help="Your gateway's configuration file.")
@click.option("--site", help="The topic prefix.")
@click.option(
    "--engine",
    type=click.Choice(["cpython", "micropython"]),
    default="cpython",
    help="What runs the firmware.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the results as one JSON object.")
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), help="Write an HTML page with charts."
)
@click.option("--trace", metavar="DEVICE", help="Print one device's wakes, packet by packet.")
@click.option("--print", "only_print", is_flag=True, help="Print the scenario, to start your own from it.")
@click.option("--url", help="Run in real time against this broker: mqtt:// or mqtts://.")
@click.option("--ca", type=FILE, help="With --url: the authority behind the broker's certificate.")
@click.option("--cert", type=FILE, help="With --url: a client certificate.")
@click.option("--key", type=FILE, help="With --url: its key.")
@click.option("--user", help="With --url: one user name for all the devices.")
@click.option(
    "--password-file",
    type=options.FILE,
    help="With --url: a file with its password, or - for stdin. Or set WAKEPOST_PASSWORD.",
)
@click.option(
    "--password", help="With --url: the password itself, which other users of this machine can see."
)
@click.option(
    "--logins",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="With --url: a folder of the files that `wakepost device add` saves.",
)
def sim(
    scenario: str | None,
    devices: int | None,
    interval: float | None,
    duration: float | None,
    seed: int | None,
    seeds: int | None,
    faults: str | None,
    config: Path | None,
    site: str | None,
    engine: Literal["cpython", "micropython"],
    as_json: bool,
    report: Path | None,
    trace: str | None,
    only_print: bool,
    url: str | None,
    password_file: Path | None,
    password: str | None,
    **login: Any,
) -> None:
    """Simulate a fleet on the real firmware, broker and bridge.

    It runs in virtual time, or with --url in real time against a broker. SCENARIO is a TOML file or one of
    the examples: greenhouse, tanks, campus. Flags override it.
    """
    from wakepost_tools.sim.compiled import BUILD

    if url is None:  # Live mode subclasses the link, which a compiled class does not allow.
        BUILD.use()
    atexit.register(gc.freeze)  # Otherwise Python would scan the whole fleet several times as it exits.
    from wakepost_gateway.config.reader import read_text
    from wakepost_tools.sim.output.terminal import Terminal
    from wakepost_tools.sim.scenario.plan import find_scenario, load_plan
    from wakepost_tools.sim.scenario.schema import MAX_RUN_S

    if only_print:
        click.echo(read_text(find_scenario(scenario or "greenhouse")), nl=False)
        return
    if seeds and (flag := (url and "--url") or (trace and "--trace") or (report and "--report")):
        raise click.UsageError(f"{flag} is for a single run, so it cannot go with --seeds.")
    target = None
    if url is None:
        given = login | {"password": password, "password-file": password_file}
        if live_only := [name for name, value in given.items() if value]:
            raise click.UsageError(f"--{live_only[0]} needs --url.")
    else:
        from wakepost_tools.sim.live.target import Target

        if password is None:
            password = read_secret(password_file, "WAKEPOST_PASSWORD")
        elif password_file:
            raise click.UsageError("Give --password-file or --password, not both.")
        target = Target(url, **login, password=password, max_logins=devices)
        if report:
            raise click.UsageError("--report charts a run in virtual time, so it cannot go with --url.")
        if target.provisioned:
            site, devices = site or target.provisioned[0].site, devices or len(target.provisioned)
        if not (site or config):
            raise click.UsageError("--url needs --site, the prefix of the topics, as in --site acme/izmir.")
        duration = MAX_RUN_S if duration is None else duration
        interval = LIVE_INTERVAL_S if interval is None and scenario is None else interval

    overrides: dict[str, Any] = {"duration": duration, "faults": faults, "gateway": config}
    has_logins = bool(target and target.provisioned)
    load = partial(load_plan, scenario, site, devices, interval, target is not None, has_logins, **overrides)
    plan = load(seed=seed)
    terminal = Terminal(plan, engine, as_json, trace)
    if seeds:
        from wakepost_tools.sim.output.seeds import run_seeds
        from wakepost_tools.sim.virtual.run import simulate_seed

        chosen = range(plan.scenario.seed, plan.scenario.seed + seeds)
        command = _replay_command(click.get_current_context())
        raise click.exceptions.Exit(run_seeds(partial(simulate_seed, load, engine), chosen, command, as_json))
    if not (terminal.run_virtual(report) if target is None else terminal.run_live(target)):
        raise click.exceptions.Exit(1)


def _replay_command(context: click.Context) -> str:
    """This command, with only the arguments that shape a run, and no seed."""
    from wakepost_gateway.config.units import format_duration

    given, words = context.params, ["wakepost", "sim"]
    if given["scenario"]:
        words.append(given["scenario"])
    for name in ("devices", "interval", "duration", "faults", "config", "site", "engine"):
        if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            value = given[name]
            words += [f"--{name}", format_duration(value) if isinstance(value, float) else str(value)]
    return shlex.join(words)
