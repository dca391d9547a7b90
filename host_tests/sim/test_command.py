"""`wakepost sim` in virtual time, as people and scripts call it."""

import json
import os
import re
import shlex
import signal
import subprocess
from contextlib import suppress
from functools import partial

import pytest
from click.testing import CliRunner

from host_tests.support.programs.processes import WAKEPOST, wakepost
from host_tests.support.programs.sim import SCENARIOS, write_scenario
from wakepost_tools.commands import sim
from wakepost_tools.commands import wakepost as command

SMALL = ("--devices", "3", "--duration", "3h")


def run(*arguments):
    return CliRunner().invoke(command, [sim.sim.name, *map(str, arguments)])


def test_a_seed_gives_the_same_output_in_any_process_compiled_or_not():
    def output(seed, **variables):
        flags = ["--faults", "harsh", "--seed", seed, "--json", "--trace", "uplink"]
        done = wakepost("sim", SCENARIOS / "kept.toml", *flags, env=os.environ | variables)
        assert done.returncode == 0, done.stderr
        return done.stdout, done.stderr

    assert (
        output(5, PYTHONHASHSEED="1") == output(5, PYTHONHASHSEED="2", WAKEPOST_INTERPRETED="1") != output(6)
    )


def test_json_is_one_object_with_the_counts():
    results = json.loads(run(*SMALL, "--interval", "10m", "--json").stdout)
    counts = [results[key] for key in ("readings", "delivered", "pending", "lost", "duplicates")]
    assert counts == [54, 54, 0, 0, 0]


def test_the_summary_says_what_is_an_estimate():
    text = run(*SMALL).stdout
    assert re.search(r"telemetry +36 +36 +0 +0", text)
    assert re.search(r"Each device, estimated .* data a month +radio a day +flash life +battery life", text)
    assert text.endswith("All checks passed.\n")


def test_a_trace_shows_a_routine_wake_as_one_round_trip():
    lines = [
        line for line in run(*SMALL, "--trace", "sensor-2").stdout.splitlines() if "  sensor-2  " in line
    ]
    routine = "\n".join(lines).split("wakes")[3]
    assert re.findall(r"[-<>]{2} \w+", routine) == [
        "-> CONNECT",
        "-> PUBLISH",
        "<- CONNACK",
        "<- PUBACK",
        "-> DISCONNECT",
    ]


def test_the_report_is_one_page_with_four_charts_and_the_users_text_stays_text(tmp_path):
    scenario = write_scenario(tmp_path, 'title = "<script>[b]"\n[[groups]]\nname = "probe"\ndevices = 2')
    result = run(scenario, "--duration", "6h", "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")

    assert result.stdout.startswith("<script>[b]: 2 devices")
    assert page.count("<svg") == 4 and "<h1>&lt;script&gt;[b]</h1>" in page
    assert not re.search(r"<script|src=|href=|url\(|@import", page)


def test_a_run_too_short_for_any_reading_still_reports(tmp_path):
    assert run("--devices", "1", "--duration", "1ms", "--report", tmp_path / "report.html").exit_code == 0


def write_sensor(folder, body):
    """Returns a scenario of one device, whose sensor runs `body`."""
    driver = f'UNITS = {{"x": ""}}\nasync def read(board, options):\n    {body}\n    return {{"x": 1}}'
    (folder / "mine.py").write_text(driver)
    return write_scenario(folder, '[[groups]]\nname = "probe"\ndevices = 1\nsensors = ["mine.py"]')


def test_seeds_lists_those_that_fail_each_with_a_command_that_replays_it(tmp_path):
    scenario = write_sensor(tmp_path, 'print("noise"); board.random(20) or board.note("telemetry", 0)')
    flags = [scenario, "--duration", "90m", "--seed", 11, "--seeds", 12]
    result = run(*flags, "--json")
    results = json.loads(result.stdout)
    failed = [each["seed"] for each in results["failed"]]

    assert (result.exit_code, results["seeds"], results["interrupted"]) == (1, 12, False)
    assert failed and failed == [seed for seed in range(11, 23) if run(*flags[:4], seed).exit_code]
    replay = run(*shlex.split(results["failed"][0]["replay"])[2:], "--json")
    assert json.loads(replay.stdout)["violations"] == results["failed"][0]["violations"]


def test_ctrl_c_ends_seeds_and_every_worker_with_a_summary(tmp_path):
    scenario = write_sensor(tmp_path, 'print("running")')
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [*WAKEPOST, "sim", scenario, "--duration", "10y", "--seeds", "1000"]
    # A shell's `&` would have it ignored.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, start_new_session=True, preexec_fn=heed_ctrl_c, **pipes) as process:
        try:
            process.stderr.readline()
            os.killpg(process.pid, signal.SIGINT)
            output, errors = process.communicate(timeout=30)  # It ends only once no worker holds the pipes.
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert (process.returncode, output) == (130, "Stopped before seed 1.\n")
    assert set(errors) <= set("running\n")


def test_a_printed_example_is_a_scenario(tmp_path):
    (tmp_path / "mine.toml").write_text(run("tanks", "--print").stdout)
    assert run(tmp_path / "mine.toml", "--duration", "6h").stdout == run("tanks", "--duration", "6h").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["orchard"], "There is no file orchard. The examples are: campus, greenhouse, tanks."),
        (["--interval", "1.5s"], "--interval must be a whole number of seconds"),
        (["--duration", "0"], "--duration must be more than 0s"),
        (["greenhouse", "--devices", "2"], "--devices must be at least 3"),
        (["--devices", "100000", "--duration", "1y"], "the limit is 100,000,000"),
        (["--site", "a/#"], "must be a topic prefix"),
        (["--trace", "pump-1"], "The groups hold sensor-01 to sensor-50"),
        (["--report", "nowhere/report.html"], "there is no folder nowhere"),
        (["--seeds", "2", "--trace", "sensor-1"], "--trace is for a single run"),
        (["--user", "me"], "--user needs --url"),
        (["--password", "x", "--duration", "1m"], "--password needs --url"),
        (["--url", "mqtt://127.0.0.1:1"], "--url needs --site"),
        (["--url", "ws://127.0.0.1:1", "--site", "a"], "one of: mqtts, mqtt"),
    ],
)
def test_a_bad_flag_gets_one_clear_message(arguments, message):
    result = run(*arguments)
    assert result.exit_code in (1, 2) and message in result.stderr
