"""One run in virtual time: run with faults, end them, let the queues drain, and check the outcome."""

import gc
import io
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from typing import NamedTuple

from wakepost_gateway.errors import UserError
from wakepost_tools.sim.device.engines import Engine, choose_engine
from wakepost_tools.sim.observe.ledger import UPLINK, Violation
from wakepost_tools.sim.observe.trace import Excerpt, TraceSink
from wakepost_tools.sim.results import Commands, Results, count_results, percentiles
from wakepost_tools.sim.scenario.plan import Plan
from wakepost_tools.sim.virtual.checks.budget import check_budget
from wakepost_tools.sim.virtual.checks.delivery import Checks
from wakepost_tools.sim.virtual.forecast.estimates import estimate_group, estimate_uplink
from wakepost_tools.sim.virtual.site import Site
from wakepost_tools.sim.virtual.timeline import Timeline

SAMPLES = 336  # Every half hour of a week.
# Garbage is cheapest to free while it is still in the cache, and a full collection seldom finds much.
GC_THRESHOLDS = 2000, 20, 100


class Outcome(NamedTuple):
    results: Results
    timeline: Timeline
    violations: list[Violation]


def simulate(
    plan: Plan,
    engine: Engine = "cpython",
    progress: Callable[[float, str], None] = lambda seconds, text: None,
    trace: tuple[str, TraceSink] | None = None,
) -> Outcome:
    scenario = plan.scenario
    with _open_site(plan, engine) as site:
        ledger, timeline, checks = site.ledger, Timeline(site), Checks(site)
        if trace:
            site.start_trace(*trace)
        timeline.sample()
        with _crash_is_violation(site):
            for sample in range(1, SAMPLES + 1):
                site.scheduler.run(scenario.duration * (sample / SAMPLES))
                timeline.sample()
                progress(site.scheduler.now, f"{ledger.made['telemetry']:,} readings")
        wakes = sum(link.board.wakes for link in site.links.values())
        groups = [estimate_group(site, setup) for setup in plan.setups.values()]
        uplink = estimate_uplink(site, timeline.largest_backlog)
        if not any(violation.check == "crash" for violation in ledger.violations):
            check_budget(site, timeline.budget_fell_short)
            progress(scenario.duration, "draining")
            with _crash_is_violation(site):
                checks.drain_and_check()

        results = count_results(
            ledger, checks.outcome_of, scenario.seed, scenario.faults, scenario.duration, wakes
        )
        results.groups, results.uplink = groups, uplink
        results.timestamp_error_s = percentiles(ledger.time_error)
        results.offline_notices = site.cloud.offline_notices
        sent = site.cloud.commands.values()
        ran = {key for device_ledger in ledger.devices.values() for key, _ in device_ledger.commands_run}
        answered = {key for key, each in site.cloud.commands.items() if each.answered}
        results.commands = Commands(len(sent), len(ran), len(answered), len(answered - ran))
        return Outcome(results, timeline, ledger.violations)


def simulate_seed(load_plan: Callable[..., Plan], engine: Engine, seed: int) -> Results:
    """For a worker process, which must load the plan itself, since a plan holds the user's modules."""
    gc.collect()  # Or the last seed's site would be frozen with this one's.
    return simulate(load_plan(seed=seed), engine).results


def replay(plan: Plan, engine: Engine, violation: Violation) -> list[str]:
    """Repeats the run with a trace, and returns the lines that led to a violation. The same seed gives the same
    run.
    """
    excerpt = Excerpt(violation.since, violation.at)
    with redirect_stdout(io.StringIO()):  # The user's sensor files have already printed once.
        simulate(plan, engine, trace=(violation.device, excerpt.add))
    return excerpt.lines()


@contextmanager
def _crash_is_violation(site: Site) -> Iterator[None]:
    try:
        yield
    except (UserError, BrokenPipeError):
        raise
    except Exception:
        site.ledger.violation("crash", UPLINK, traceback.format_exc())


@contextmanager
def _open_site(plan: Plan, engine: Engine) -> Iterator[Site]:
    """Builds the site, and makes the garbage collector skip it: a large fleet is a million objects."""
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    try:
        with closing(Site(plan, choose_engine(engine, plan.scenario.devices, sockets=False))) as site:
            gc.freeze()
            gc.set_threshold(*GC_THRESHOLDS)
            yield site
    finally:
        gc.unfreeze()
        gc.set_threshold(*thresholds)
