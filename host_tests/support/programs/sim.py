"""Helpers to write and run scenarios, and to run a live fleet in a separate process."""

import json
import signal
import subprocess
from pathlib import Path
from textwrap import dedent

from host_tests.support.programs.processes import WAKEPOST
from wakepost_tools.sim.scenario.plan import load_plan
from wakepost_tools.sim.virtual.run import simulate

SCENARIOS = Path(__file__).parents[2] / "sim" / "scenarios"
SITES = sorted(SCENARIOS.glob("*.toml"))


def write_scenario(folder, text, gateway=None):
    """Returns the scenario's path. `gateway` is the text of a gateway config, without its `site` line."""
    if gateway is not None:
        (folder / "wakepost.toml").write_text(f'site = "acme/izmir"\n{dedent(gateway)}')
    path = folder / "scenario.toml"
    path.write_text(('gateway = "wakepost.toml"\n' if gateway is not None else "") + dedent(text), "utf-8")
    return path


def run_scenario(folder, text, gateway=None, **flags):
    return simulate(load_plan(str(write_scenario(folder, text, gateway)), **flags)).results


def site_of(seed):
    return SITES[seed % len(SITES)]


def run_harsh(seed):
    """It is here so that a worker process can import it."""
    return simulate(load_plan(str(site_of(seed)), seed=seed, faults="harsh")).results


def trace_of(plan, subject, engine="cpython"):
    lines = []
    simulate(plan, engine, trace=(subject, lambda at, line: lines.append(line)))
    return lines


class LiveFleet:
    """`wakepost sim --url`, for a `with` block. It traces its first device."""

    def __init__(self, url, *flags):
        command = [*WAKEPOST, "sim", "--url", url, "--site", "acme/izmir", "--json", "--trace", "sensor-1"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([*command, *map(str, flags)], **pipes)
        self.trace = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.communicate()

    def wait_for(self, text):
        """Returns as soon as the first device's trace contains `text`."""
        for line in self.process.stderr:
            self.trace.append(line)
            if text in line:
                return
        raise AssertionError(f"the fleet ended with no {text!r}:\n{''.join(self.trace)}")

    def stop(self):
        """Stops the fleet as Ctrl-C does, and returns its results."""
        self.process.send_signal(signal.SIGINT)
        self.trace += self.process.stderr
        assert self.process.wait() == 0, "".join(self.trace)
        return json.loads(self.process.stdout.read())
